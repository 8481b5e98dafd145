"""The optimality check of a profile: the Newton step on the joint KKT conditions of all types.

It takes only the game, the coefficients and their multipliers. A short sweep proves nothing, since
similar types with many learners can rotate together while each stays near its best response. The
joint step includes such moves, so its length estimates the distance to the equilibrium.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from robustgames.convex.linalg import compute_norm, compute_scaled_eigh
from robustgames.convex.program.composite import Composite
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers import interior_point
from robustgames.convex.solvers.acceptance import polish_candidate
from robustgames.convex.solvers.candidate import Candidate, SolverResult
from robustgames.convex.solvers.dispatch import minimize_problem
from robustgames.convex.solvers.kkt import KKTSystem
from robustgames.convex.solvers.optimality import sample_roundoff
from robustgames.convex.solvers.optimality.tangents import compute_tangents
from robustgames.data.checks import EPS, Array
from robustgames.regression.asymmetric.newton_system import (
    SmoothPotential,
    invert_cholesky_factor,
    solve_newton_system,
)
from robustgames.regression.learner_type import LearnerType
from robustgames.regression.response import lift_opponent_rows

# A random right side has at least this share along each direction, so none is missed.
CG_TOLERANCE = 1e-4
# The step is a first-order estimate, with one random sample of the roundoff.
ERROR_MARGIN = 2
# A gradient entry is a long sum, and one sample can understate its roundoff.
ROUNDOFF_MARGIN = 16
# This keeps the norm of a row from being zero, if it has only fixed coefficients.
TINY = np.finfo(float).tiny


class ProfileErrors(NamedTuple):
    """The errors of a profile of T types with d features.

    Attributes:
        errors: For each type, the larger relative error of its θ and of its predictions.
        compute_correction: Returns the Newton step to the equilibrium, of shape (T, d).
    """

    errors: Array
    compute_correction: Callable[[], Array]


class _BlockLinearization(NamedTuple):
    """One type's Lᵢ and δᵢ of ``newton_system``, and the relative residual of its conic form."""

    block: Array | float
    own_step: Array | float
    backward_error: float = 0.0


@np.errstate(all="ignore")
def measure_profile_errors(
    smooth: SmoothPotential, declarations: Sequence[Declaration], results: Sequence[SolverResult]
) -> ProfileErrors:
    """Estimate each type's distance from the equilibrium, given its point and its multipliers.

    Each error includes that of its result, which has the effect of roundoff in the type's own data.
    """
    potential, errors = smooth.potential, np.array([result.error for result in results])
    thetas = potential.stack_coefficients([result.theta for result in results])
    V, gradient = thetas * potential.attackable, smooth.compute_gradient(thetas)
    blocks, own_steps = smooth.compute_block_hessians(thetas), np.zeros(thetas.shape)
    for i, (own, result) in enumerate(zip(potential.types, results, strict=True)):
        linearization, weight = None, potential.loss_weights[i]
        if not weight:
            linearization = _BlockLinearization(0.0, 0.0)
        # A result without a conic point passed the bound that needs a well-conditioned Hessian.
        elif result.point is None and len(result.theta) == own.learner.size:
            composite = declarations[i].composite
            linearization = _linearize_face(own, composite, result, gradient[i], blocks[i], weight)
        if linearization is None:
            problem = ConvexProblem(potential.build_block_objective(i, V), declarations[i])
            if len(result.theta) > declarations[i].size:
                problem = lift_opponent_rows(problem, own.learner.loss)
            linearization = _linearize_conic_form(own, problem, result, weight)
        blocks[i], own_steps[i], backward_error = linearization
        errors[i] = max(errors[i], backward_error)
    solve_system = partial(solve_newton_system, potential, V, blocks, tolerance=CG_TOLERANCE)
    step = solve_system(own_steps + _sample_step_roundoff(smooth, thetas, blocks, results))
    compliances = 2 * potential.loss_weights[:, None] * np.vecdot(blocks, blocks)
    for i in potential.coupled_indices:
        own = potential.types[i]
        loss, change = own.feature_loss, own.select_own_columns(step[i])
        roundoff = EPS * loss.response_norm * compliances[i].dot(loss.column_norms[own.order])
        errors[i] += ERROR_MARGIN * measure_change(own, results[i], change, roundoff)
    return ProfileErrors(
        np.nan_to_num(errors, nan=np.inf, posinf=np.inf), partial(solve_system, own_steps)
    )


def _sample_step_roundoff(
    smooth: SmoothPotential, thetas: Array, blocks: Array, results: Sequence[SolverResult]
) -> Array:
    """Return a random sample of the roundoff in each δᵢ. The joint step spreads it to others."""
    potential, samples = smooth.potential, sample_roundoff(thetas.size).T.reshape(-1, *thetas.shape)
    term_sizes = potential.compute_quartic_gradient(
        abs(thetas * potential.attackable), abs(potential.metric)
    )
    # A conic form keeps the loss's roundoff out of dependent columns, and has its own estimate.
    is_conic = np.array([[result.point is not None] for result in results])
    term_sizes += smooth.compute_loss_term_sizes(thetas) * ~is_conic
    steps = np.matvec(blocks, np.vecmat(ROUNDOFF_MARGIN * term_sizes * samples[0], blocks))
    for i, result in enumerate(results):
        if result.is_converged and result.unique and blocks[i].any():
            # Roundoff moves θ mostly along the directions of least curvature.
            direction = blocks[i] @ (samples[1, i] @ blocks[i])
            steps[i] += result.error * compute_norm(thetas[i]) / compute_norm(direction) * direction
    return np.asarray(steps)


def measure_change(own: LearnerType, result: SolverResult, change: Array, roundoff: float) -> float:
    """Return the larger relative effect of a change in θ: on θ, and on the predictions.

    Args:
        own: The type.
        result: Its solution. If that is not unique, the protected coefficients do not count.
        change: The change, in the type's own order.
        roundoff: The size below which θ cannot be told from zero.
    """
    loss, theta = own.feature_loss, result.theta[: len(change)]
    determined = change if result.unique else change * own.learner.attackable
    prediction_size = loss.response_norm + compute_norm(loss.compute_residual(theta)) or 1.0
    theta_error = loss.compute_relative_error(
        compute_norm(determined), compute_norm(theta), roundoff
    )
    return float(np.maximum(theta_error, compute_norm(loss.A.dot(change)) / prediction_size))


def _linearize_face(
    own: LearnerType,
    composite: Composite | None,
    result: SolverResult,
    gradient: Array,
    hessian: Array,
    weight: float,
) -> _BlockLinearization | None:
    """Linearize along the active bounds, rows and norms, or return None if that is not possible.

    Args:
        own: The type.
        composite: Its constraints and penalty.
        result: Its point and multipliers.
        gradient: The gradient of the smooth part of Φ in its θ, in the common order.
        hessian: The Hessian of the same.
        weight: nᵢ/kᵢ, the factor from its own cost to Φ.
    """
    if composite is None or result.multipliers is None:
        return None
    structure, count = composite.structure, len(composite.structure.right_side)
    theta, order, center = result.theta, own.order, structure.kink_center
    if structure.has_kinks and center is None:
        return None
    gradient, is_free = own.select_own_columns(gradient), np.ones(len(theta), dtype=bool)
    multipliers, normals = weight * result.multipliers[:count], structure.dense_matrix
    widths = 0.0 if structure.l1_weights is None else weight * structure.l1_weights
    for row, norm in enumerate(structure.norms, len(normals)):
        value, normal = norm.linearize_norm(theta)
        normals = np.vstack([normals, normal])
        if norm.p == 1:
            widths = widths + multipliers[row] * norm.operator
        elif multipliers[row]:
            hessian = hessian + multipliers[row] / value[0] * norm.gram[order][:, order]
    gradient, is_equality = gradient + multipliers.dot(normals), structure.is_equality
    if result.term_duals is not None:
        tangents = compute_tangents(composite, theta, result.multipliers[count:], result.term_duals)
        gradient += weight * tangents.forces
        for function, share in zip(composite.functions, [*tangents.multipliers, 1], strict=False):
            hessian = hessian + weight * share * function.compute_hessian(theta)[order][:, order]
        normals = np.vstack([normals, *(rows.normals for rows in tangents.active_rows)])
        multipliers = np.pad(multipliers, (0, len(normals) - count))
        is_equality = np.pad(is_equality, (0, len(normals) - count), constant_values=True)
    if center is not None:
        if structure.l1_weights is not None:
            gradient += weight * structure.l1_weights * np.sign(theta)
        widths = widths * (theta == center)
        is_free = abs(gradient) >= widths
        gradient = np.copysign(np.maximum(abs(gradient) - widths, 0), gradient)
    if structure.has_bounds:
        is_free &= np.where(gradient > 0, theta > structure.lower, theta < structure.upper)
    if (block := invert_cholesky_factor(hessian, is_free[order])) is None:
        return None
    is_active = (multipliers != 0) | is_equality
    while is_active.any():
        rows = normals[is_active][:, order] @ block
        norms = np.linalg.norm(rows, axis=1) + TINY
        rows /= norms[:, None]
        inverse = np.linalg.pinv(rows)
        changes = -(gradient[order] @ block @ inverse) / norms
        # An inequality whose multiplier would become negative no longer holds θ.
        is_released = np.zeros(len(is_active), dtype=bool)
        is_released[is_active] = multipliers[is_active] + changes < 0
        is_released &= ~is_equality
        if not is_released.any():
            block -= block @ inverse @ rows
            break
        gradient, is_active = (
            gradient - multipliers * is_released @ normals,
            is_active & ~is_released,
        )
    return _BlockLinearization(block, -block.dot(gradient[order].dot(block)))


def _linearize_conic_form(
    own: LearnerType, problem: ConvexProblem, result: SolverResult, weight: float
) -> _BlockLinearization:
    """Linearize the KKT conditions of a type's ``problem``, whose objective is Φ/``weight``."""
    form, point, size = problem.conic_form, result.point, own.learner.size
    if point is None and result.term_duals is not None:
        point = minimize_problem(problem, solvers=[interior_point]).point
    elif point is None and result.multipliers is not None:
        point = polish_candidate(problem, Candidate(result.theta, "", result.multipliers)).point
    if point is None or len(point.x) != form.program.variable_count:
        return _BlockLinearization(0.0, 0.0, np.inf)
    system = KKTSystem(form.program, form.linearize_gradient(point), point)
    if (compute_step := system.factorize_matrix(system.projection_jacobian)) is None:
        return _BlockLinearization(0.0, 0.0, np.inf)
    unit_forces = np.eye(len(point.x), size) / system.column_scales[:, None]
    primal_residuals = np.zeros((form.program.row_count, size + 1))
    primal_residuals[:, 0] = system.primal_residual
    steps = compute_step(np.column_stack([system.dual_residual, -unit_forces]), primal_residuals).x
    own_step, responses = steps[:size, 0] + point.x[:size] - result.theta[:size], steps[:size, 1:]
    if not np.isfinite(steps[:size]).all():
        return _BlockLinearization(0.0, 0.0, np.inf)
    # The matrix is symmetric, and each column has errors in proportion to its largest scaled entry.
    sizes = system.variable_sizes[:size, None]
    roundoff = sizes * abs(responses / sizes).max(axis=0)
    responses = np.where(roundoff <= roundoff.T, responses, responses.T)
    eigenvalues, eigenvectors, scales = compute_scaled_eigh(responses)
    block = scales[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0) / weight)
    block[responses.diagonal() <= 0] = 0
    return _BlockLinearization(block[own.order], own_step[own.order], system.backward_error)
