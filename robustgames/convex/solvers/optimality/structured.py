"""An error bound from strong convexity, for a problem with a ``Structure``.

Let g be the least subgradient of the Lagrangian at a feasible θ, and let the objective's Hessian
be at least diag(μ). Then ‖θ − θ*‖ in the Hessian's norm is at most (Σⱼ gⱼ²/μⱼ)^½, which bounds the
errors of both θ and the predictions. Each gⱼ is judged by its own μⱼ, so column scales cancel.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.structure import Structure
from robustgames.convex.solvers.optimality.lagrangian import HELD_MARGIN, Lagrangian
from robustgames.convex.solvers.optimality.tangents import Tangents
from robustgames.convex.solvers.optimality.wide import estimate_wide_displacement
from robustgames.data.checks import EPS, Array

# Below this, a sharper estimate is not worth a factorization.
SHARPENING_THRESHOLD = 1e-9


class StructuredErrors(NamedTuple):
    """For one θ, or with a leading axis for each row of a matrix.

    Attributes:
        error: The larger of the bounds on the relative errors of θ and of the predictions.
        violation: The largest amount by which a constraint fails.
        bound_multipliers: For each θⱼ, positive at its lower bound and negative at its upper.
        multipliers: Those of the rows and the norms, with any of the wrong sign set to zero.
    """

    error: Any
    violation: Any
    bound_multipliers: Array
    multipliers: Array


def bound_structured_error(
    objective: NormObjective,
    structure: Structure,
    theta: Array,
    multipliers: Array,
    tangents: Tangents | None = None,
) -> StructuredErrors:
    """Bound the error of a θ within the structure's bounds. It is NaN or infinite if none holds.

    ``tangents`` are those of any other constraints and penalty, for a single θ.
    """
    loss, point = objective.loss, Lagrangian(objective, structure, theta, multipliers, tangents)
    loss_curvature, moduli = objective.compute_convexity_moduli(*point.slopes)
    if structure.norms:
        moduli = moduli + point.norm_moduli
    error, _ = _bound_error(point, loss_curvature, moduli)
    if theta.ndim > 1:
        error = error[:, 0]
    elif not (error <= SHARPENING_THRESHOLD or loss.is_operator):
        if len(loss.b) < loss.size and loss_curvature > 0 and moduli.min() > 0:
            error = min(error, _estimate_wide_error(point, loss_curvature, moduli))
        has_only_l1_rows = not structure.rows and all(norm.p == 1 for norm in structure.norms)
        if not error <= SHARPENING_THRESHOLD and has_only_l1_rows:
            # An ℓ1 limit passes the change in one free entry on to the others. A chain of kinks can
            # add up many.
            coupling = bool(structure.norms) if tangents is None else HELD_MARGIN * loss.size
            error = np.fmin(error, _bound_error_on_face(point, coupling))
    return StructuredErrors(error, point.violation, point.bound_multipliers, point.multipliers)


def _bound_error(point: Lagrangian, loss_curvature: Any, moduli: Array) -> tuple[Any, Any]:
    """Return the relative error, and the distance in the Hessian's norm that it comes from."""
    inexact, root = abs(point.subgradient) + EPS * point.term_sizes, loss_curvature**0.5
    distance = point.dot_rows(inexact, inexact / moduli) ** 0.5 + point.primal_error
    distance = distance + point.residual_roundoff / root
    least_modulus = moduli.min(axis=-1, keepdims=True) if moduli.ndim > 1 else moduli.min()
    divisor = np.minimum(least_modulus**0.5 * point.theta_size, root * point.prediction_size)
    return distance / divisor + EPS, distance


def _bound_error_on_face(point: Lagrangian, coupling: float) -> float:
    """Bound the error with the held θⱼ fixed, which drops tiny or dependent columns among them.

    That is valid if no move within the bound can release one of them. ``coupling`` is how much of
    the change in a free entry's gradient the multipliers can pass on to a held one.
    """
    objective, theta, (a, b) = point.objective, point.theta, point.slopes
    loss, is_held = objective.loss, point.mark_held_coefficients()
    if not 0 < len(free := np.flatnonzero(~is_held)) < min(loss.size, len(loss.b)):
        return np.inf
    face = replace(loss.select_columns(free), b=loss.compute_residual(theta * is_held))
    moduli = np.full(loss.size, np.inf)
    loss_curvature, moduli[free] = replace(objective, loss=face).compute_convexity_moduli(a, b)
    error, distance = _bound_error(point, loss_curvature, moduli)
    stiffness = np.sqrt(a * loss.column_norms**2 + 3 * b * loss.penalty_weights)
    changes = distance * (stiffness + coupling * stiffness[free].max())
    return error if (point.margins > 2 * changes)[is_held].all() else np.inf


def _estimate_wide_error(point: Lagrangian, loss_curvature: float, moduli: Array) -> float:
    A, a = point.objective.loss.A, point.slopes[0]
    is_held = point.mark_held_coefficients()
    noise = EPS * point.term_sizes, point.residual_roundoff
    step = estimate_wide_displacement(
        A, loss_curvature, np.where(is_held, np.inf, moduli), point.subgradient, *noise
    )
    theta_change = np.linalg.norm(step) + point.primal_error / moduli.min() ** 0.5
    distance = point.primal_error + point.residual_roundoff / loss_curvature**0.5
    prediction_change = np.linalg.norm(A @ step) + distance / a**0.5
    return float(max(theta_change / point.theta_size, prediction_change / point.prediction_size))
