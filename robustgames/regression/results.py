"""Linear models, and solutions, which are linear models with an error estimate."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from robustgames.data.checks import Array, check_finite, check_scalar
from robustgames.data.coefficients import PerFeature
from robustgames.data.columns import FeatureNames, align_columns, get_column_label
from robustgames.data.lazy import is_dask_collection, map_rows
from robustgames.data.types import MatrixLike
from robustgames.display import Printable, SummaryTable, truncate_rows
from robustgames.errors import InputError
from robustgames.extras import import_optional

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class LinearModel(Printable):
    """The linear model X @ theta + intercept.

    Args:
        theta: The coefficients, of shape (d,). A series or a dict also names the features.
        intercept: The constant term.
        feature_names: The name of each feature, or None.

    Raises:
        InputError: If a value is not finite, or the lengths differ.

    Examples:
        >>> import robustgames as rg
        >>> rg.LinearModel([2, -1], intercept=1).predict([[3, 4]])
        array([3.])
    """

    theta: Array
    intercept: float = 0.0
    feature_names: FeatureNames = None

    def __post_init__(self) -> None:
        given = PerFeature.from_vector("theta", self.theta)
        theta = np.atleast_1d(given.values)
        names = given.keys if self.feature_names is None else self.feature_names
        if names is not None and len(names) != len(theta):
            raise InputError(f"theta has {len(theta)} values, but feature_names has {len(names)}.")
        object.__setattr__(self, "theta", theta)
        object.__setattr__(self, "intercept", check_scalar("intercept", self.intercept))
        object.__setattr__(self, "feature_names", None if names is None else tuple(names))

    def predict(self, X: MatrixLike) -> Any:
        """Compute the prediction for each row.

        Args:
            X: The rows, of shape (m, d). A frame's columns are matched by name.

        Returns:
            An array of shape (m,). For a Dask array it is a Dask array.

        Raises:
            InputError: If a column is missing or a value is not finite.
        """
        if is_dask_collection(X):
            return map_rows(self.predict, X)
        values = align_columns(X, self.feature_names, len(self.theta))
        return np.asarray(values @ self.theta + self.intercept, dtype=float)

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers as one row of a table."""
        return {"intercept": self.intercept} | {
            f"theta[{get_column_label(self.feature_names, j)}]": value
            for j, value in enumerate(self.theta)
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with the columns feature and coefficient, as the model is shown.

        Returns:
            One row for each feature, and a last row for ``"(intercept)"``. The features are
            labeled by their names or indices, as strings.
        """
        labels = [str(get_column_label(self.feature_names, j)) for j in range(len(self.theta))]
        columns = {
            "feature": [*labels, "(intercept)"],
            "coefficient": [*self.theta, self.intercept],
        }
        return import_optional("pandas").DataFrame(columns)

    def _build_summary_table(self) -> SummaryTable:
        rows = truncate_rows(
            len(self.theta), lambda j: [get_column_label(self.feature_names, j), self.theta[j]]
        )
        rows.append(["(intercept)", self.intercept])
        return SummaryTable(
            type(self).__name__, self._list_facts(), ["feature", "coefficient"], rows
        )

    def _list_facts(self) -> dict[str, object]:
        return {}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Solution(LinearModel):
    """A minimizer, with its estimated error and its duals.

    Attributes:
        value: The objective at the solution, with any penalty.
        error: The larger of the estimated relative 2-norm errors of ``theta`` and of the
            predictions. Near θ = 0, the first is relative to the data's scale. If the solution is
            not unique, this is the relative error in the optimality conditions.
        violation: The largest amount by which a constraint fails, in its own units.
        ridge_penalty: The α at which ridge regression on Θ has this solution, or NaN if the
            problem is not a ridge regression, as with a penalty or an array as ``attack_cost``.
        unique: False if there are other minimizers.
        method: The name of the algorithm that found it.
        solver_status: What the conic solver reported, or None if none was needed.
        duals: One for each of ``problem().constraints``, with CVXPY's signs.
    """

    value: float
    error: float
    method: str
    violation: float = 0.0
    ridge_penalty: float = np.nan
    unique: bool = True
    solver_status: str | None = None
    duals: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The numbers are already valid.
        self.theta.flags.writeable = False

    def to_dict(self) -> dict[str, Any]:
        facts = {"value": self.value, "error": self.error, "ridge_penalty": self.ridge_penalty}
        return facts | super().to_dict()

    def _list_facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"value": self.value, "error": f"{self.error:.1e}"}
        if self.duals:
            facts["violation"] = f"{self.violation:.1e}"
        if not np.isnan(self.ridge_penalty):
            facts["ridge penalty"] = self.ridge_penalty
        if not self.unique:
            facts["unique"] = "no"
        return facts | {"method": self.method}


type Models = LinearModel | Sequence[LinearModel]


@dataclass(frozen=True)
class ModelProfile:
    """Models as arrays: ``counts[i]`` learners play ``thetas[i]`` and ``intercepts[i]``."""

    thetas: Array
    intercepts: Array
    counts: Array

    @classmethod
    def from_models(
        cls, argument: str, models: Models, count: int, names: FeatureNames, size: int
    ) -> ModelProfile:
        """Read one model that all ``count`` learners play, or a sequence with one for each."""
        is_shared = isinstance(models, LinearModel)
        if isinstance(models, LinearModel):
            models = [models]
        elif not isinstance(models, Sequence) or not all(
            isinstance(m, LinearModel) for m in models
        ):
            raise InputError(
                f"{argument} must be a LinearModel or a list of them, but is {models!r:.60}. "
                "Wrap coefficients as rg.LinearModel(theta, intercept)."
            )
        elif len(models) != count:
            raise InputError(
                f"{argument} has {len(models)} models, but needs {count}, or a single one."
            )
        thetas = np.array([_align_coefficients(argument, model, names, size) for model in models])
        intercepts = np.array([model.intercept for model in models], dtype=float)
        counts = np.full(len(models), float(count) if is_shared else 1.0)
        return cls(check_finite(argument, thetas.reshape(-1, size)), intercepts, counts)

    def repeat_for_learners(self, values: Array) -> Array:
        """Return one value for each learner, given one for each model."""
        return np.repeat(values, self.counts.astype(int))

    def remove_learner(self, i: int) -> ModelProfile:
        """Return the profile without one learner who plays model i."""
        return ModelProfile(
            self.thetas, self.intercepts, self.counts - (np.arange(len(self.counts)) == i)
        )


def _align_coefficients(argument: str, model: LinearModel, names: FeatureNames, size: int) -> Array:
    if len(model.theta) != size:
        raise InputError(
            f"A model in {argument} has {len(model.theta)} coefficients, but X has {size} features."
        )
    if names is None or model.feature_names is None or names == model.feature_names:
        return model.theta
    indices: dict[Hashable, int] = {name: j for j, name in enumerate(model.feature_names)}
    if missing := [name for name in names if name not in indices]:
        raise InputError(f"A model in {argument} has no coefficient for the column {missing[0]!r}.")
    return model.theta[[indices[name] for name in names]]
