"""Newton's method on the secular equations of one 2-norm limit, as in a trust-region subproblem.

With u = Lθ − center, the minimizer solves (AᵀA + αD + λLᵀL)θ = Aᵀb + λLᵀcenter. The ridge penalty α
is the ratio of the objective's slopes at θ, and λ ≥ 0 keeps ‖u‖ within the radius. Both log α and
1/‖u‖ are nearly linear there, so a few Cholesky factorizations suffice.
"""

from collections.abc import Iterator
from math import expm1, inf, log

import numpy as np
from scipy.linalg import lapack

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.program.structure import NormLimit
from robustgames.convex.solvers.candidate import NO_MULTIPLIERS, Candidate, SolverResult
from robustgames.convex.solvers.cholesky import estimate_penalty
from robustgames.convex.solvers.secular import STEP_TOLERANCE

MAX_ITERATIONS = 15
# Far from the root, log α is not linear over a longer step.
MAX_LOG_STEP = 3


def accepts_problem(problem: ConvexProblem) -> bool:
    structure, objective = problem.structure, problem.objective
    if structure is None or structure.has_kinks or len(structure.parts) > len(structure.norms):
        return False
    # Without a limit, the quartic objective has a solver of its own.
    is_new = len(structure.norms) == 1 or (structure.is_empty and objective.loss_power == 1)
    return is_new and objective.has_penalty and objective.loss.is_well_conditioned


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    objective, loss = problem.objective.to_dense(), problem.objective.loss.dense_loss
    assert problem.structure is not None
    limit = next(iter(problem.structure.norms), None)
    (alpha, lam), forces = _estimate_roots(objective, limit, start), np.zeros((2, loss.size))
    linear_term = limit.multiply_transpose(limit.center) if limit else forces[1]
    for _ in range(MAX_ITERATIONS):
        matrix = loss.gram + lam * limit.gram if limit and lam else loss.gram.copy()
        matrix.ravel()[:: loss.size + 1] += alpha * loss.penalty_weights
        right_side = loss.normal_response + lam * linear_term
        factor, theta, info = lapack.dposv(matrix.T, right_side, lower=True, overwrite_a=True)
        np.multiply(theta, loss.penalty_weights, out=forces[0])
        if limit:
            forces[1] = limit.multiply_transpose(u := limit.compute_argument(theta))
        # The derivatives of θ in α and λ are minus these responses.
        responses = lapack.dpotrs(factor, forces.T, lower=True)[0]
        (s11, s12), (_, s22) = forces.dot(responses).tolist()
        squared_norm, squared_residual = float(forces[0].dot(theta)), 1.0
        if objective.loss_power == 1:
            squared_residual = float((residual := loss.compute_residual(theta)).dot(residual))
        if info or not (0 < squared_norm < inf and squared_residual > 0):
            return
        a, b = objective.compute_slopes(squared_residual, squared_norm)
        if not (b > 0 and 0 < (ratio := alpha * a / b) < inf):
            return
        # Newton's step on log α − log(b/a) = 0, whose slopes in log α and in λ are these.
        p = (objective.loss_power - 2) / squared_residual
        q = (objective.penalty_power - 2) / squared_norm
        by_alpha = 1 + alpha * (q * s11 + p * (alpha * s11 + lam * s12))
        by_lam, mismatch = q * s12 + p * (alpha * s12 + lam * s22), log(ratio)
        # And on 1/‖u‖ = 1/radius, which gives s12·dα + s22·dλ = excess, unless λ would be negative.
        excess, lam_step = 0.0, -lam
        if limit and (determinant := by_alpha * s22 - by_lam * alpha * s12) > 0:
            excess = (squared := u.dot(u)) * (squared**0.5 / limit.radius - 1)
            lam_step = max((by_alpha * excess + alpha * s12 * mismatch) / determinant, -lam)
        if not by_alpha > 0:
            return
        log_step = max(-MAX_LOG_STEP, min((-mismatch - by_lam * lam_step) / by_alpha, MAX_LOG_STEP))
        alpha_step = alpha * expm1(log_step)
        if excess:
            lam_step = max((excess - s12 * alpha_step) / s22, -lam)
        alpha, lam = alpha + alpha_step, lam + lam_step
        if abs(alpha_step) <= STEP_TOLERANCE * alpha and abs(lam_step) <= STEP_TOLERANCE * lam:
            theta -= responses.dot((alpha_step, lam_step))
            if objective.loss_power == 1:
                a = 1 / compute_norm(loss.compute_residual(theta))
            multipliers = np.array([a * lam * limit.radius]) if limit else NO_MULTIPLIERS
            yield Candidate(theta, "ridge path", multipliers)
            return


def _estimate_roots(
    objective: NormObjective, limit: NormLimit | None, start: SolverResult | None
) -> tuple[float, float]:
    """Return a positive α and a nonnegative λ."""
    loss = objective.loss
    if start is None and objective.penalty_power == 4:
        data = loss.gram.diagonal(), loss.normal_response, loss.penalty_weights
        return estimate_penalty(*data, objective.weight), 0.0
    squared_norm = 0.0 if start is None else start.theta.dot(start.theta * loss.penalty_weights)
    a, b = objective.compute_slopes(
        loss.response_norm**2 / 2 or 1.0,
        squared_norm or loss.natural_size**2 * loss.penalty_weights.max(),
    )
    if limit is None or start is None or start.multipliers is None:
        return b / a, 0.0
    return b / a, start.multipliers.item() / (a * limit.radius)
