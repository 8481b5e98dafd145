"""Ridge regression by Cholesky factorizations, at the root of the secular equation.

For one value of c, three or four factorizations cost less than an eigendecomposition.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import NO_MULTIPLIERS, Candidate, SolverResult
from robustgames.convex.solvers.secular import STEP_TOLERANCE, solve_secular_equation
from robustgames.data.checks import Array


class _SingularMatrixError(Exception):
    """The shifted Gram matrix is not numerically positive definite, or w is zero."""


def accepts_problem(problem: ConvexProblem) -> bool:
    return problem.is_unconstrained and accepts_objective(problem.objective)


def accepts_objective(objective: NormObjective) -> bool:
    """Return whether the objective is ‖r‖² + c‖w‖⁴ on dense data, with a regular Hessian."""
    loss = objective.loss
    if loss.is_operator or (objective.loss_power, objective.penalty_power) != (2, 4):
        return False
    return loss.is_well_conditioned or (objective.has_penalty and bool(loss.penalty_weights.all()))


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    if (theta := minimize_quartic(problem.objective, start and start.theta)) is not None:
        yield Candidate(theta, "ridge path", NO_MULTIPLIERS)


def minimize_quartic(
    objective: NormObjective, start: Array | None = None, tol: float = STEP_TOLERANCE
) -> Array | None:
    """Return the unconstrained minimizer, or None if a factorization fails."""
    loss, c, weights = objective.loss, objective.weight, objective.loss.penalty_weights
    if not objective.has_penalty:
        return np.asarray(lapack.dposv(loss.gram, loss.normal_response)[1])
    # With more columns than rows, θ = D⁻¹Aᵀv for a shorter vector v.
    is_wide = len(loss.b) < loss.size
    if is_wide:
        scaled = loss.A if (weights == 1).all() else loss.A / np.sqrt(weights)
        matrix, right_side, shifts = scaled @ scaled.T, loss.b, np.ones(len(loss.b))
    else:
        matrix, right_side, shifts = loss.gram, loss.normal_response, weights
    diagonal, shifted = matrix.diagonal(), np.empty(matrix.shape)
    shifted_diagonal = shifted.ravel()[:: len(shifts) + 1]
    last: list[tuple[float, Array, Array]] = []

    def evaluate_norm(alpha: float) -> tuple[float, float]:
        shifted[:] = matrix
        np.add(diagonal, alpha * shifts, shifted_diagonal)
        factor, v, info = lapack.dposv(shifted.T, right_side, True, True)  # Lower, in place.
        derivative = lapack.dpotrs(factor, weighted := v * shifts, True)[0]
        weighted = matrix.dot(v) if is_wide else weighted
        last.append((alpha, v, derivative))
        if info or not (slope := weighted.dot(derivative)) > 0:
            raise _SingularMatrixError
        return float(weighted.dot(v)), float(slope)

    if start is None or not (alpha := 2 * c * start.dot(start * weights)):
        alpha = estimate_penalty(diagonal, right_side, shifts, c, is_wide)
    try:
        root = solve_secular_equation(evaluate_norm, c, alpha, tol)
    except _SingularMatrixError:
        return None
    alpha, v, derivative = last[-1]
    v = v - (root - alpha) * derivative
    return np.asarray(v @ loss.A / weights if is_wide else v)


def estimate_penalty(
    diagonal: Array, right_side: Array, shifts: Array, c: float, is_wide: bool = False
) -> float:
    """Return the lesser of the roots for a strong penalty and, roughly, for a weak one."""
    total = 2 * c * float(right_side.dot(right_side * (diagonal if is_wide else shifts)))
    return float(min(total ** (1 / 3), total / (diagonal.sum() / len(diagonal)) ** 2)) or c
