"""Constraints and penalties whose structure the quick solvers use: bounds, rows and norms.

Each part stands for one CVXPY constraint or penalty. The *multipliers* of a structure are one for
each linear row and then one for each norm. Those of the bounds follow from the gradient.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from robustgames.convex.linalg import Indices
from robustgames.data.checks import Array, Mask
from robustgames.errors import InfeasibleError

MAX_FLOAT = float(np.finfo(float).max)


@dataclass(frozen=True, eq=False)
class Bounds:
    """lower ≤ θ[indices] ≤ upper, for distinct indices. A scalar constraint's dual is the sum."""

    indices: Indices
    lower: Array | float = -np.inf
    upper: Array | float = np.inf
    is_scalar: bool = False


@dataclass(frozen=True, eq=False)
class LinearRows:
    """matrix @ θ ≤ right_side, or equal to it. The matrix may be sparse."""

    matrix: Any
    right_side: Array
    is_equality: bool = False
    is_scalar: bool = False


@dataclass(frozen=True, eq=False)
class NormLimit:
    """‖u‖_p ≤ radius, for p of 1 or 2 and a positive radius.

    Attributes:
        p: The order of the norm.
        radius: The limit.
        center: With a vector ``operator`` of ones and zeros, u = operator * (θ − center).
        operator: If p is 2 it may be a matrix instead, and then u = operator @ θ − center.
        dual_scale: The declared constraint's dual, over the multiplier of this form.
    """

    p: int
    radius: float
    center: Array
    operator: Array
    dual_scale: float = 1.0

    def compute_argument(self, theta: Array) -> Array:
        """Return u, for one θ or for each row of a matrix."""
        if self.operator.ndim == 1:
            return (theta - self.center) * self.operator
        return np.asarray(theta.dot(self.operator.T) - self.center)

    def multiply_transpose(self, u: Array) -> Array:
        """Return the gradient in θ of a function whose gradient in the argument is u."""
        return u * self.operator if self.operator.ndim == 1 else np.asarray(u.dot(self.operator))

    def shrink_point(self, theta: Array) -> Array:
        """Return θ moved radially into the set, unless the set's center is not known."""
        share = min(self.radius / (self.linearize_norm(theta)[0].item() or 1.0), 1.0)
        if self.operator.ndim == 1:
            return theta - (1 - share) * self.compute_argument(theta)
        return theta if self.center.any() else share * theta

    def linearize_norm(self, theta: Array) -> tuple[Array, Array]:
        """Return ‖u‖ with a last axis of length 1, and its gradient, which is zero at a kink."""
        u = self.compute_argument(theta)
        if self.p == 1:
            return abs(u).sum(axis=-1, keepdims=True), np.sign(u)
        norm = np.sqrt(np.vecdot(u, u, keepdims=True))
        return norm, self.multiply_transpose(u / (norm + (norm == 0)))

    @cached_property
    def gram(self) -> Array:
        """The Hessian of ½‖u‖²."""
        if self.operator.ndim == 1:
            return np.diag(self.operator)
        return np.asarray(self.operator.T.dot(self.operator))


type Part = Bounds | LinearRows | NormLimit


@dataclass(frozen=True, eq=False)
class Structure:
    """The intersection of the parts in ``size`` variables, and a penalty Σⱼ l1_weightsⱼ|θⱼ|.

    Raises:
        InfeasibleError: If two bounds cross.
    """

    size: int
    parts: tuple[Part, ...] = ()
    l1_weights: Array | None = None
    lower: Array = field(init=False)
    upper: Array = field(init=False)
    has_bounds: bool = field(init=False)
    has_kinks: bool = field(init=False)
    rows: list[LinearRows] = field(init=False)
    norms: list[NormLimit] = field(init=False)

    def __post_init__(self) -> None:
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        bounds = [part for part in self.parts if isinstance(part, Bounds)]
        for part in bounds:
            np.maximum.at(lower, part.indices, part.lower)
            np.minimum.at(upper, part.indices, part.upper)
        if bounds and np.count_nonzero(
            crossed := np.maximum(lower, -MAX_FLOAT) > np.minimum(upper, MAX_FLOAT)
        ):
            j = crossed.argmax()
            raise InfeasibleError(
                f"The constraint set is empty: coefficient {j} has lower={lower[j]:g} and "
                f"upper={upper[j]:g}."
            )
        rows = [part for part in self.parts if isinstance(part, LinearRows)]
        norms = [part for part in self.parts if isinstance(part, NormLimit)]
        has_kinks = self.l1_weights is not None or 1 in [norm.p for norm in norms]
        vars(self).update(lower=lower, upper=upper, rows=rows, norms=norms)
        vars(self).update(has_bounds=bool(bounds), has_kinks=has_kinks)

    @property
    def is_empty(self) -> bool:
        """Whether there is no constraint and no penalty."""
        return not self.parts and self.l1_weights is None

    @cached_property
    def matrix(self) -> Any:
        """All the linear rows, as a sparse matrix if some are."""
        blocks = [part.matrix for part in self.rows]
        if any(map(scipy.sparse.issparse, blocks)):
            return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")
        return np.concatenate([np.zeros((0, self.size)), *blocks])

    @cached_property
    def dense_matrix(self) -> Array:
        return np.asarray(
            self.matrix.toarray() if scipy.sparse.issparse(self.matrix) else self.matrix
        )

    @cached_property
    def right_side(self) -> Array:
        """The right sides of the linear rows, and then the radii."""
        radii = np.array([norm.radius for norm in self.norms], dtype=float)
        return (
            np.concatenate([*(part.right_side for part in self.rows), radii])
            if self.rows
            else radii
        )

    @cached_property
    def is_equality(self) -> Mask:
        """For each multiplier, whether it belongs to an equality."""
        flags = [part.is_equality for part in self.rows] + [False] * len(self.norms)
        counts = [len(part.right_side) for part in self.rows] + [1] * len(self.norms)
        return np.array(flags, dtype=bool).repeat(counts)

    @cached_property
    def kink_center(self) -> Array | None:
        """The one center of all the ℓ1 terms, or None if there are none or they have several."""
        centers = [norm.center for norm in self.norms if norm.p == 1]
        centers += [np.zeros(self.size)] * (self.l1_weights is not None)
        is_common = centers and all(np.array_equal(other, centers[0]) for other in centers[1:])
        return centers[0] if is_common else None

    @cached_property
    def has_kink(self) -> Mask:
        """For each θⱼ, whether an ℓ1 term depends on it."""
        weights = [norm.operator for norm in self.norms if norm.p == 1]
        return np.asarray(
            np.any(weights if self.l1_weights is None else [*weights, self.l1_weights], axis=0)
        )

    def clip_to_bounds(self, theta: Array) -> Array:
        return np.minimum(np.maximum(theta, self.lower), self.upper) if self.has_bounds else theta

    def move_toward_set(self, theta: Array) -> Array:
        """Return θ shrunk into each norm limit in turn, and then clipped to the bounds."""
        for norm in self.norms:
            theta = norm.shrink_point(theta)
        return self.clip_to_bounds(theta)

    def split_duals(self, bound_multipliers: Array, multipliers: Array) -> list[Any]:
        """Return the dual of each part, with CVXPY's signs.

        Args:
            bound_multipliers: For each θⱼ, positive at its lower bound and negative at its upper.
            multipliers: Those of the rows and the norms.
        """
        duals: list[Any] = []
        row, norm_index = 0, len(multipliers) - len(self.norms)
        for part in self.parts:
            if isinstance(part, NormLimit):
                duals.append(float(multipliers[norm_index]) * part.dual_scale)
                norm_index += 1
                continue
            if isinstance(part, LinearRows):
                dual, row = (
                    multipliers[row : row + len(part.right_side)],
                    row + len(part.right_side),
                )
            elif len(self.parts) == 1 + len(self.rows) + len(self.norms):
                dual = abs(bound_multipliers[part.indices])
            else:
                # Of several equal bounds, the first takes the whole multiplier.
                signed = bound_multipliers[part.indices]
                is_lower = part.lower == self.lower[part.indices]
                signed = signed * np.where(
                    signed > 0, is_lower, part.upper == self.upper[part.indices]
                )
                bound_multipliers = bound_multipliers.copy()
                bound_multipliers[part.indices] -= signed
                dual = abs(signed)
            duals.append(float(dual.sum()) if part.is_scalar else dual)
        return duals
