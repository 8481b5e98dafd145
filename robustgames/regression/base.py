"""The read-only attributes that every problem of one regression learner has."""

from dataclasses import dataclass
from typing import Any

from robustgames.data.checks import Mask
from robustgames.data.columns import FeatureNames
from robustgames.data.summary import Summary
from robustgames.display import Printable
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.penalty import PenaltyLike
from robustgames.regression.results import LinearModel
from robustgames.sets import ConvexSet


@dataclass(frozen=True, init=False, repr=False, eq=False)
class LearnerProblem(Printable):
    """A problem on one learner's data, constraints and protected features."""

    _learner: RegressionLearner

    @property
    def summary(self) -> Summary:
        """The summary of the data."""
        return self._learner.summary

    @property
    def feature_names(self) -> FeatureNames:
        """The column names of X, or None."""
        return self._learner.names

    @property
    def constraints(self) -> ConvexSet | None:
        """Θ, or None."""
        return self._learner.constraints

    @property
    def penalty(self) -> PenaltyLike | None:
        """The function whose value is added to each learner's cost, or None."""
        penalty = self._learner.penalty
        return penalty.function if penalty is not None and penalty.weight == 1 else penalty

    @property
    def takes_intercept(self) -> bool:
        """Whether a constraint or the penalty depends on the intercept."""
        return self._learner.takes_intercept

    @property
    def fit_intercept(self) -> bool:
        """Whether there is an intercept."""
        return self._learner.fit_intercept

    @property
    def protected(self) -> tuple[Any, ...]:
        """The columns that cannot be attacked, as they were given."""
        return self._learner.protected

    @property
    def attackable(self) -> Mask:
        """For each feature, whether it can be attacked."""
        return self._learner.attackable

    def compute_penalty(self, model: LinearModel) -> float:
        """Compute the value of ``penalty`` for a model, which is zero if there is none.

        Args:
            model: Any linear model on the same features.

        Returns:
            The value, minimized over any auxiliary variables. It is infinite outside the domain.

        Raises:
            InputError: If the model does not match the features.
        """
        learner = self._learner
        return float(
            ProfileCosts(learner, learner.read_profile("model", model, 1)).compute_penalties()[0]
        )
