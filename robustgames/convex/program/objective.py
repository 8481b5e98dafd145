"""The smooth term of every regression problem: a power of ‖r‖ plus a power of ‖w‖."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import cvxpy as cp
import numpy as np
from scipy.linalg import blas

from robustgames.convex.program.least_squares import LeastSquares
from robustgames.data.checks import Array


@dataclass(frozen=True, eq=False)
class NormObjective:
    """‖r‖^loss_power + weight·‖w‖^penalty_power, with r and w as in ``LeastSquares``.

    The defaults give the game's objective ‖r‖² + c‖w‖⁴. A power of 1 has a kink at zero.
    The gradient is a·(−Aᵀr) + b·Dθ for two scalar *slopes* a and b, where D holds the penalty
    weights. For several problems at once, ``weight`` may be a column vector.
    """

    loss: LeastSquares
    weight: Any
    loss_power: Literal[1, 2] = 2
    penalty_power: Literal[1, 2, 4] = 4

    @cached_property
    def has_penalty(self) -> bool:
        has_weight = self.weight if isinstance(self.weight, float) else np.any(self.weight)
        return bool(has_weight and np.count_nonzero(self.loss.penalty_weights))

    @cached_property
    def is_strictly_convex(self) -> bool:
        """Whether the objective alone has at most one minimizer on any convex set."""
        loss = self.loss
        # ‖r‖ is linear along a line through an exact fit.
        is_curved = self.loss_power == 2 or loss.least_residual_norm > 0
        if not (self.has_penalty and (is_curved or self.penalty_power > 1)):
            return is_curved and not len(loss.dependencies.dependent)
        if loss.penalty_weights.all() or loss.is_well_conditioned:
            return True
        protected = loss.select_columns(np.flatnonzero(loss.penalty_weights == 0))
        return not len(protected.dependencies.dependent)

    def to_dense(self) -> NormObjective:
        return replace(self, loss=self.loss.dense_loss) if self.loss.is_operator else self

    def compute_slopes(self, squared_residual: Any, squared_norm: Any) -> tuple[Any, Any]:
        """Return a and b, given ‖r‖² and ‖w‖². At a kink the slope is infinite."""
        loss_slope = 2.0 if self.loss_power == 2 else np.float64(1) / np.sqrt(squared_residual)
        if self.penalty_power == 1 and self.has_penalty:
            return loss_slope, self.weight / np.sqrt(squared_norm)
        return loss_slope, self.weight * (4 * squared_norm if self.penalty_power == 4 else 2)

    def compute_gradient(self, theta: Array, normal_residual: Array) -> tuple[Array, float, float]:
        """Return the gradient and the slopes a and b, given Aᵀr."""
        loss, squared_residual = self.loss, 1.0
        if self.loss_power == 1:
            explained = theta.dot(loss.normal_response + normal_residual)
            squared_residual = max(loss.response_norm**2 - explained, 0.0)
        weighted = theta * loss.penalty_weights
        a, b = self.compute_slopes(squared_residual, float(weighted.dot(theta)))
        return b * weighted - a * normal_residual, a, b

    def compute_derivatives(self, theta: Array, majorize: bool) -> tuple[Array, Array]:
        """Return the gradient and the dense Hessian.

        Args:
            theta: The point.
            majorize: Whether to replace a norm's Hessian by that of a quadratic above the norm.
                Far from the minimizer, Newton's method on the norm itself diverges.
        """
        loss = self.loss
        normal_residual = loss.normal_response - loss.gram.dot(theta)
        gradient, a, b = self.compute_gradient(theta, normal_residual)
        weighted = theta * loss.penalty_weights
        hessian = loss.gram * a
        hessian.ravel()[:: len(theta) + 1] += b * loss.penalty_weights
        if self.penalty_power == 4:
            hessian = _add_rank_one(hessian, 8 * self.weight, weighted)
        elif self.penalty_power == 1 and not majorize and self.has_penalty:
            hessian = _add_rank_one(hessian, -b / weighted.dot(theta), weighted)
        if self.loss_power == 1 and not majorize:
            hessian = _add_rank_one(hessian, -(a**3), normal_residual)
        return gradient, hessian

    def compute_convexity_moduli(self, a: Any, b: Any) -> tuple[Any, Array]:
        """Return κ and μ, where the curvature near slopes a and b is at least κAᵀA and diag(μ)."""
        loss = self.loss
        if self.loss_power == 1:
            # Along r itself, ‖r‖ curves only through the part of r that no θ can explain.
            a = a**3 * loss.least_residual_norm**2 if loss.is_well_conditioned else 0.0
        penalty = {1: 0.0, 2: b, 4: b / 2}[self.penalty_power] * loss.penalty_weights
        if loss.is_well_conditioned or loss.penalty_weights.all():
            return a, a * loss.curvature_bounds + penalty
        # ‖p + q‖² ≥ t‖p‖² − t‖q‖²/(1 − t) moves half the penalty's curvature to the protected part.
        is_protected = loss.penalty_weights == 0
        spread = a * np.sum(
            loss.column_norms[~is_protected] ** 2 / penalty[..., ~is_protected], -1, keepdims=True
        )
        moduli = penalty / 2
        moduli[..., is_protected] = a * self._protected_curvature / (1 + 2 * spread)
        return a, moduli

    @cached_property
    def _protected_curvature(self) -> Array:
        loss, indices = self.loss, np.flatnonzero(self.loss.penalty_weights == 0)
        return loss.select_columns(indices).curvature_bounds


def _add_rank_one(symmetric: Array, weight: float, vector: Array) -> Array:
    """Return symmetric + weight·vector·vectorᵀ, and overwrite the matrix."""
    total: Array = blas.dger(weight, vector, vector, a=symmetric.T, overwrite_a=True).T
    return total


def declare_penalized_part(theta: cp.Expression, penalty_weights: Array) -> cp.Expression:
    """Return w: the penalized entries of θ, each times the root of its weight."""
    indices = np.flatnonzero(penalty_weights)
    w = theta if len(indices) == theta.size else theta[indices]
    roots = np.sqrt(penalty_weights[indices])
    return w if (roots == 1).all() else cp.multiply(roots, w)
