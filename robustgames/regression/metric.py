"""An attack cost that differs among features: tr((X′ − X) M (X′ − X)ᵀ) in place of λ‖X′ − X‖².

Let H = FᵀF be the inverse of M's attackable block. Every formula of the game holds with λ = 1, and
with w = Fθ in place of the attackable entries of θ.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.linalg
import scipy.sparse

from robustgames.data.checks import EPS, Array, Mask, convert_to_real_array, copy_readonly
from robustgames.data.coefficients import PerFeature
from robustgames.data.columns import FeatureNames, find_column_indices, get_column_label
from robustgames.data.conversion import get_row_index
from robustgames.data.types import MatrixLike
from robustgames.errors import InputError

type AttackCostLike = float | MatrixLike | Mapping[object, float]

# With a unit diagonal, a computed inverse or covariance is symmetric to well within this.
SYMMETRY_TOLERANCE = 1e-6
# The squared weights 1/cost² must not overflow or underflow.
MIN_COST, MAX_COST = 1e-70, 1e140


def read_attack_cost(given: AttackCostLike | PerFeature | None) -> PerFeature | None:
    """Return a copy of a cost for each feature or of a matrix, or None for one number."""
    if given is None or isinstance(given, (float, int)):
        return None
    if isinstance(given, PerFeature):
        return given
    if isinstance(given, Mapping):
        return PerFeature.from_vector("attack_cost", given, allow_infinite=True)
    values: Any = (
        given if scipy.sparse.issparse(given) else convert_to_real_array("attack_cost", given)
    )
    shape = values.shape
    if len(shape) < 2 or 1 in shape:
        costs = PerFeature.from_vector("attack_cost", given, allow_infinite=True)
        return None if costs.values.size == 1 and costs.keys is None else costs
    if shape[0] != shape[1]:
        raise InputError(f"attack_cost must be a vector or a square matrix, but has shape {shape}.")
    if isinstance(given, np.ndarray) and (is_infinite := given.diagonal() == np.inf).any():
        # As in a vector, an infinite cost protects its column.
        PerFeature.from_matrix("attack_cost", np.where(np.diag(is_infinite), 1, given))
        return PerFeature("attack_cost", copy_readonly(given))
    costs = PerFeature.from_matrix("attack_cost", given)
    labels = get_row_index(given)
    if costs.keys is not None and labels is not None and set(labels) == set(costs.keys):
        rows = labels.get_indexer(costs.keys)
        return PerFeature("attack_cost", copy_readonly(costs.values[rows]), costs.keys)
    return costs


def wrap_single_cost(given: Any, names: FeatureNames, size: int) -> Any:
    """Return the axis of a grid of attack costs. Costs by column name are one element of it.

    Raises:
        InputError: If ``given`` could be either one cost matrix or a grid of vectors.
    """
    labels = get_row_index(given)
    is_named = labels is not None and all(isinstance(each, str) for each in labels)
    if isinstance(given, Mapping) or (is_named and set(labels) <= set(names or ())):
        return [given]
    if size > 1 and getattr(given, "shape", None) == (size, size):
        raise InputError(
            f"attack_cost has shape {given.shape}, which is ambiguous in a grid. Pass [M] for one "
            "matrix, or list(M) for a grid whose rows are costs for each feature."
        )
    return given


@dataclass(frozen=True, eq=False)
class AttackMetric:
    """The cost M, matched to the columns of X.

    Attributes:
        given: The argument, before it was matched.
        costs: M's diagonal, of shape (d,), or M itself. A protected column may have the cost ∞.
        attackable: The columns that are not protected and have a finite cost.
        factor: F, for the attackable columns: its diagonal, or a lower triangular matrix.
    """

    given: PerFeature
    costs: Array
    attackable: Mask
    factor: Array

    @classmethod
    def from_costs(cls, given: PerFeature, names: FeatureNames, attackable: Mask) -> AttackMetric:
        """Match the costs to the columns.

        Raises:
            InputError: If an attackable column has no cost, or M is not positive definite.
        """
        size = len(attackable)
        costs = given.bind_features(names, size, 0.0 if given.values.ndim == 2 else np.inf)
        if given.keys is not None:
            indices = find_column_indices("attack_cost", given.keys, names, size)
            is_missing = np.bincount(indices, minlength=size) == 0
            if (is_missing & attackable).any():
                label = get_column_label(names, int((is_missing & attackable).argmax()))
                raise InputError(
                    f"attack_cost has no value for the column {label!r}. Give it a cost, or add "
                    "it to protected."
                )
            if costs.ndim == 2:
                rows, costs = costs, np.diag(np.where(is_missing, np.inf, 0))
                costs[indices] = rows
            costs.flags.writeable = False
        diagonal = costs if costs.ndim == 1 else costs.diagonal()
        attackable = attackable & (diagonal != np.inf)
        selected = diagonal[attackable]
        if not MIN_COST <= selected.min(initial=1) <= selected.max(initial=1) <= MAX_COST:
            j = int((attackable & ((diagonal < MIN_COST) | (diagonal > MAX_COST))).argmax())
            raise InputError(
                f"attack_cost must be positive, from {MIN_COST:g} to {MAX_COST:g}, but is "
                f"{diagonal[j]:g} for the column {get_column_label(names, j)!r}."
            )
        factor = selected**-0.5
        if costs.ndim == 2:
            block = costs[np.ix_(attackable, attackable)]
            if np.count_nonzero(block) > len(block):
                factor = _invert_cholesky_factor(block * factor * factor[:, None]) * factor
        return cls(given, costs, attackable, factor)

    @property
    def is_diagonal(self) -> bool:
        return self.factor.ndim == 1

    @property
    def diagonal(self) -> Array:
        """M's diagonal, with 1 for each column that cannot be attacked."""
        costs = self.costs if self.costs.ndim == 1 else self.costs.diagonal()
        return np.where(self.attackable, costs, 1.0)

    @cached_property
    def matrix(self) -> Array:
        """M's attackable block."""
        if self.costs.ndim == 1:
            return np.diag(self.costs[self.attackable])
        block = self.costs[np.ix_(self.attackable, self.attackable)]
        return (block + block.T) / 2

    def scale_coefficients(self, coefficients: Array) -> Array:
        """Return w = Fθ for the attackable coefficients θ, which run along the last axis."""
        return coefficients * self.factor if self.is_diagonal else coefficients @ self.factor.T

    def convert_shifts(self, shifts: Array) -> Array:
        """Return the shifts of X's attackable columns, given those of the game with λ = 1."""
        return shifts * self.factor if self.is_diagonal else shifts @ self.factor

    def declare_scaled_coefficients(self, coefficients: cp.Expression) -> cp.Expression:
        """Return ``scale_coefficients`` in CVXPY."""
        factor = cp.Constant(self.factor, name="F")
        return cp.multiply(factor, coefficients) if self.is_diagonal else factor @ coefficients

    def declare_shift_cost(self, shifts: cp.Expression) -> cp.Expression:
        """Return tr(S M Sᵀ) in CVXPY, for the shifts S of the attackable columns."""
        if self.is_diagonal:
            return cp.sum_squares(cp.multiply(shifts, 1 / self.factor[None]))
        return cp.sum_squares(shifts @ np.linalg.cholesky(self.matrix))

    def __repr__(self) -> str:
        return repr(self.given)


def _invert_cholesky_factor(matrix: Array) -> Array:
    """Return L⁻¹ for LLᵀ = matrix, which has a unit diagonal."""
    if (asymmetry := abs(matrix - matrix.T).max()) > SYMMETRY_TOLERANCE:
        raise InputError(
            "attack_cost must be a symmetric matrix, but with a unit diagonal it differs from its "
            f"transpose by {asymmetry:.3g}."
        )
    matrix = (matrix + matrix.T) / 2
    if (eigenvalue := np.linalg.eigvalsh(matrix)[0]) <= 4 * EPS * len(matrix):
        raise InputError(
            "attack_cost must be positive definite, but with a unit diagonal it has the "
            f"eigenvalue {eigenvalue:.3g}."
        )
    factor = np.linalg.cholesky(matrix)
    return np.asarray(scipy.linalg.solve_triangular(factor, np.eye(len(matrix)), lower=True))
