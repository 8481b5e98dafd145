"""The regression game with the exact costs of Eq. 7, which the paper replaces by Eq. 11."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.data.checks import Array, check_scalar
from robustgames.display import Printable, SummaryTable
from robustgames.errors import InputError, NoEquilibriumError, RobustGamesError, check_accuracy
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.exact.cost import ResponseCost
from robustgames.regression.exact.data import RotatedData
from robustgames.regression.exact.equilibrium import estimate_response_error, find_equilibrium
from robustgames.regression.exact.search import find_global_minimum
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.parameters import AttackParameters
from robustgames.regression.results import ModelProfile, Models, Solution
from robustgames.regression.sweeps import LearnerVariants
from robustgames.sweep import Sweep, build_grid

MAX_FEATURES = 300
MAX_SEMIDEFINITE_FEATURES = 100

_KEYWORDS = (*AttackParameters._fields, "fit_intercept", "protected")
_ADVICE = "Loosen tol, or drop columns that are nearly dependent."


@dataclass(frozen=True, repr=False, eq=False)
class ExactGame(Printable):
    """The game in which learner i minimizes β‖X*θᵢ − y‖² + (1 − β)‖Xθᵢ − y‖² (Eq. 7).

    X* is the attacker's best response to all the models. This cost is not convex, and the game may
    have several equilibria or none. ``RegressionGame.exact()`` returns it.

    Raises:
        InputError: If the game has constraints, a penalty, dependent columns or over 300 features.

    Examples:
        >>> import robustgames as rg
        >>> game = rg.RegressionGame(
        ...     [[1]], [5], 3, n_learners=2, attack_prob=0.5, attack_cost=1, fit_intercept=False
        ... )
        >>> exact = game.exact()
        >>> equilibrium = exact.solve()
        >>> bool(exact.regret(equilibrium).max() < 1e-9 < exact.regret(game.solve()).min())
        True
    """

    _learner: RegressionLearner
    _parameters: AttackParameters

    def __post_init__(self) -> None:
        for name in "constraints", "penalty":
            if getattr(self._learner, name) is not None:
                raise InputError(
                    f"The exact game takes no {name}, because its global search needs the cost on "
                    f"each sphere to be plain least squares. Use game.replace({name}=None).exact()."
                )
        self._check_feature_count(MAX_FEATURES, "the exact game")
        if count := len(self._data.loss.dependencies.dependent):
            note = " (the intercept counts as one)" * self._learner.fit_intercept
            raise InputError(
                f"The exact game needs independent columns{note}, but X has {count} that the "
                "others determine. Drop the constant or redundant columns, or add rows."
            )

    def solve(self, tol: float = 1e-6) -> Solution:
        """Find a model that is a global best response when all other learners play it.

        Args:
            tol: The largest estimated relative error to accept, in θ and in the predictions.

        Returns:
            The solution, whose ``value`` is each learner's cost. If the search finds several, it
            is the cheapest, and ``unique`` is false. A true ``unique`` says only that no other
            was found.

        Raises:
            AccuracyError: If the estimated error is above ``tol``.
            NoEquilibriumError: If none is found, which does not show that none exists. The error
                has the ``best`` candidate and its ``regret``.
        """
        tol = check_scalar("tol", tol, above=0)
        if self._parameters.n_learners == 1:
            return self.best_response([], tol)
        solution = find_equilibrium(self._data, self._parameters)
        return check_accuracy(solution, solution.error, tol, solution.method, _ADVICE)

    def sweep(self, /, **axes: Iterable[Any]) -> Sweep[Solution]:
        """Find the equilibrium at each combination of the keywords' values.

        Args:
            axes: A list of values for ``n_learners``, ``attack_prob``, ``attack_cost``,
                ``fit_intercept`` or ``protected``.

        Returns:
            The results of ``solve()``, with the last keyword varying fastest.

        Raises:
            InputError: If a keyword is unknown, a value is invalid, or the grid is too large.
            NoEquilibriumError: As in ``solve``, with a note that gives the keywords' values.
        """
        settings = build_grid(axes, _KEYWORDS, self._learner.size)
        variants, solutions = LearnerVariants(self._learner, settings, _KEYWORDS), []
        for setting in settings:
            parameters = AttackParameters.from_arguments(
                *map(setting.get, AttackParameters._fields, self._parameters, strict=True)
            )
            try:
                solutions.append(ExactGame(variants.get_learner(setting), parameters).solve())
            except RobustGamesError as error:
                error.add_note(f"The sweep was at {setting}.")
                raise
        return Sweep(settings, solutions)

    def best_response(self, others: Models, tol: float = 1e-6) -> Solution:
        """Compute the global minimizer of one learner's Eq. 7.

        Args:
            others: One ``LinearModel`` that the other learners all play, or a sequence of n − 1.
            tol: The largest estimated relative error to accept, in θ and in the predictions.

        Returns:
            The solution, whose ``value`` is that learner's cost.

        Raises:
            AccuracyError: If the estimated error is above ``tol``.
            NoEquilibriumError: If the cost only approaches its infimum, which needs β = 1.
        """
        tol, cost = check_scalar("tol", tol, above=0), self._build_cost(self._read_others(others))
        u, value, unique = _minimize_cost(cost)
        (theta, intercept), error = cost.recover_models(u), estimate_response_error(cost, u, unique)
        solution = Solution(
            theta,
            float(intercept),
            self._learner.names,
            value=value,
            error=error,
            method="search over spheres",
            unique=unique,
        )
        return check_accuracy(solution, error, tol, solution.method, _ADVICE)

    def best_response_problem(self, others: Models) -> cp.Problem:
        """Return a semidefinite program whose optimal value is the least cost, for β = 1.

        The point v = (2u, 1 − s)/(1 + s) is on the unit sphere, and the attacked residual is
        F(v, 1). The variable ``Z`` stands for (v, 1)(v, 1)ᵀ. With one sphere, that is exact.

        Args:
            others: As in ``best_response``.

        Returns:
            The problem min tr(FᵀFZ) subject to Z ⪰ 0, tr Z = 2 and a last diagonal entry of 1.

        Raises:
            InputError: If ``attack_prob`` is below 1, or there are over 100 features.
        """
        if self._parameters.attack_prob != 1:
            raise InputError(
                "best_response_problem needs attack_prob=1, but attack_prob is "
                f"{self._parameters.attack_prob:g}. Use best_response."
            )
        self._check_feature_count(MAX_SEMIDEFINITE_FEATURES, "the semidefinite program")
        cost, (_, y, gap) = self._build_cost(self._read_others(others)), self._data.projected
        z = y + gap
        F = np.column_stack([cost.K[cost.attacked_rows] / 2, -z / 2, z / 2 - y])
        with CVXPY_LOCK:
            Z = cp.Variable((F.shape[1],) * 2, name="Z", symmetric=True)
            return cp.Problem(
                cp.Minimize(cp.trace(F.T @ F @ Z)), [Z >> 0, cp.trace(Z) == 2, Z[-1, -1] == 1]
            )

    def regret(self, models: Models) -> Array:
        """Compute what each learner would save in Eq. 7 by a best response.

        Args:
            models: One ``LinearModel`` that all learners play, or a sequence of n.

        Returns:
            The regrets, of shape (n,). One is negative only by roundoff.

        Raises:
            NoEquilibriumError: If a learner's best response is not attained.
        """
        learner, (n, attack_prob, attack_cost) = self._learner, self._parameters
        profile = learner.read_profile("models", models, n)
        regrets = ProfileCosts(learner, profile).compute_exact_costs(attack_prob, attack_cost)
        for i in range(len(regrets)):
            regrets[i] -= _minimize_cost(self._build_cost(profile.remove_learner(i)))[1]
        return profile.repeat_for_learners(regrets)

    @cached_property
    def _data(self) -> RotatedData:
        return RotatedData.from_learner(self._learner)

    def _read_others(self, others: Models) -> ModelProfile:
        return self._learner.read_profile("others", others, self._parameters.n_learners - 1)

    def _build_cost(self, others: ModelProfile) -> ResponseCost:
        return ResponseCost.from_opponents(self._data, others, self._parameters)

    def _check_feature_count(self, limit: int, purpose: str) -> None:
        if self._learner.size > limit:
            raise InputError(
                f"X has {self._learner.size:,} features, past the limit of {limit} for {purpose}. "
                "Use fewer features."
            )

    def _build_summary_table(self) -> SummaryTable:
        facts = self._learner.describe_settings() | self._parameters._asdict()
        facts["attack_cost"] = self._learner.metric or self._parameters.attack_cost
        return SummaryTable("ExactGame", facts)


def _minimize_cost(cost: ResponseCost) -> tuple[Array, float, bool]:
    """Return the fields of the ``GlobalMinimum``, or raise if it is not attained."""
    u, value, unique = find_global_minimum(cost)
    if u is None:
        raise NoEquilibriumError(
            f"No best response was found: the cost falls toward {value:.6g} as the coefficients "
            "grow without bound. With attack_prob=1, no clean loss bounds them. Use an "
            "attack_prob below 1."
        )
    return u, value, unique
