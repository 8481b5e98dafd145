"""From a candidate to a checked result: the cheap bound, or Newton's method and the full check."""

from dataclasses import replace
from functools import partial

import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.cone_program import PrimalDualPoint
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.program.structure_program import StructureProgram
from robustgames.convex.solvers.candidate import EARLY_EXIT_TOLERANCE, Candidate, SolverResult
from robustgames.convex.solvers.optimality.regression import (
    RegressionErrors,
    measure_regression_errors,
)
from robustgames.convex.solvers.optimality.structured import bound_structured_error
from robustgames.convex.solvers.optimality.tangents import compute_tangents
from robustgames.convex.solvers.ridge_path import minimize_on_path
from robustgames.convex.solvers.semismooth_newton import refine_point
from robustgames.data.checks import Array

# A backward error this small shows that Newton's method has converged.
CONVERGED_BACKWARD_ERROR = 1e-10
# If w explains less than this share of the response, it may be zero at the solution.
NEGLIGIBLE_PREDICTION = 1e-6
# The same holds if Newton's steps lead to less than this share of w.
VANISHING_SHARE = 1e-2


def check_structured_candidate(problem: ConvexProblem, candidate: Candidate) -> SolverResult:
    """Return the candidate as it is, with the error bound from strong convexity."""
    composite, theta, multipliers = (
        problem.declaration.composite,
        candidate.theta,
        candidate.multipliers,
    )
    assert composite is not None
    assert multipliers is not None
    count, tangents = len(multipliers) - len(composite.limits), None
    if candidate.term_duals is not None:
        tangents = compute_tangents(composite, theta, multipliers[count:], candidate.term_duals)
    errors = bound_structured_error(
        problem.objective, composite.structure, theta, multipliers[:count], tangents
    )
    multipliers = errors.multipliers
    if tangents is not None:
        multipliers = np.append(multipliers, tangents.multipliers)
    return SolverResult(
        theta,
        float(errors.error) if errors.error >= 0 else np.inf,
        candidate.method,
        violation=float(errors.violation),
        duals=composite.split_duals(errors.bound_multipliers, multipliers),
        multipliers=multipliers,
        term_duals=candidate.term_duals,
    )


def check_in_row_space(problem: ConvexProblem, candidate: Candidate) -> SolverResult | None:
    """Check a wide, unconstrained problem in m variables, or return None for any other problem.

    With Aᵀ = QR, a component of θ outside the range of Q only adds to ‖θ‖. A rotation mixes the
    columns, so each new column gets the roundoff of them all.
    """
    objective, loss = problem.objective, problem.objective.loss
    if loss.is_operator or loss.size < 2 * len(loss.b) or (loss.penalty_weights != 1).any():
        return None
    if not (problem.is_unconstrained and np.isfinite(candidate.theta).all()):
        return None
    Q, R = np.linalg.qr(loss.A.T)
    ones = np.ones(len(R))
    norms, stored = (ones * compute_norm(each) for each in (loss.column_norms, loss.stored_norms))
    rotated = LeastSquares(R.T, loss.b, ones, norms, stored)
    if not rotated.is_well_conditioned:
        return None
    reduced = ConvexProblem(replace(objective, loss=rotated), Declaration.from_size(len(R)))
    result = polish_candidate(reduced, candidate._replace(theta=candidate.theta @ Q))
    unique = result.unique and objective.has_penalty
    return SolverResult(Q @ result.theta, result.error, candidate.method, unique)


def polish_candidate(
    problem: ConvexProblem, candidate: Candidate, polish: bool = True
) -> SolverResult:
    """Refine the candidate by Newton's method, and check the KKT conditions of the outcome.

    If ``polish`` is false, the result is the candidate's own point. Its error then includes how far
    Newton's method moved it.
    """
    if (start := _get_conic_point(problem, candidate)) is None:
        return SolverResult(
            candidate.theta, np.inf, candidate.method, violation=np.inf, status=candidate.status
        )
    form, size = problem.conic_form, len(candidate.theta)
    point, (error, backward_error, unique, _) = _refine_and_check(problem, start, candidate)
    is_converged, method = backward_error <= CONVERGED_BACKWARD_ERROR, candidate.method
    polished = point.x[:size]
    if not polish or error == np.inf:
        point, is_converged = start, is_converged and polish
    elif not unique and problem.is_unconstrained:
        # Of the many minimizers, the ridge path has the one of least norm.
        point = point._replace(x=np.append(minimize_on_path(form.objective), point.x[size:]))
    if candidate.status is not None and point is not start:
        method = f"{method} and Newton"
    if (change := point.x[:size] - polished).any():
        error += compute_norm(form.loss.A @ change) / (form.loss.response_norm or 1.0)
        error += unique * compute_norm(change) / (compute_norm(polished) or form.loss.natural_size)
    compiled, (x, y) = form.compiled, form.restrict_point(point)
    return SolverResult(
        x[:size],
        error,
        method,
        unique,
        compiled.program.compute_violation(x),
        compiled.recover_duals(y),
        candidate.status,
        compiled.recover_values(x) if problem.declaration.has_auxiliary_variables else (),
        compiled.extract_multipliers(y)[1] if isinstance(compiled, StructureProgram) else None,
        point,
        is_converged,
    )


def _refine_and_check(
    problem: ConvexProblem, start: PrimalDualPoint, candidate: Candidate
) -> tuple[PrimalDualPoint, RegressionErrors]:
    """Return the better of up to two runs of Newton's method, with its errors."""
    form, size = problem.conic_form, problem.declaration.size
    # Only on linear constraints is the path sure to lead from a rough start to the solution.
    is_rough = candidate.is_rough and not form.program.cones.is_polyhedral

    def run_newton(
        start: PrimalDualPoint, slack: Array | None
    ) -> tuple[PrimalDualPoint, RegressionErrors]:
        linearize_gradient = partial(form.linearize_gradient, scale_cache=[])
        for follow_path in False, True:
            point, backward_error = refine_point(
                form.program,
                linearize_gradient,
                start,
                slack=slack,
                follow_path=follow_path,
                is_rough=is_rough,
            )
            if backward_error <= CONVERGED_BACKWARD_ERROR or is_rough:
                break
        if problem.structure is not None:
            point.x[:size] = problem.structure.clip_to_bounds(point.x[:size])
        return point, measure_regression_errors(form, point)

    point, errors = run_newton(start, candidate.slack)
    if errors.error <= EARLY_EXIT_TOLERANCE:
        return point, errors
    # ‖w‖⁴ has no curvature at w = 0, so each Newton step covers only a third of the way there.
    extrapolated, penalized = point.x + 3 * errors.correction, form.penalized
    w, loss = point.x[penalized], form.loss
    is_vanishing = compute_norm(extrapolated[penalized]) <= VANISHING_SHARE * compute_norm(w)
    is_negligible = (
        compute_norm(loss.A[:, penalized] @ w) <= NEGLIGIBLE_PREDICTION * loss.response_norm
    )
    if w.any() and (is_vanishing or is_negligible):
        x, y = form.restrict_point(point._replace(x=extrapolated) if is_vanishing else point)
        x[penalized] = 0
        zero = form.lift_point(PrimalDualPoint(x, y))._replace(y=point.y)
        return min((point, errors), run_newton(zero, None), key=lambda pair: pair[1].error)
    return point, errors


def _get_conic_point(problem: ConvexProblem, candidate: Candidate) -> PrimalDualPoint | None:
    if candidate.multipliers is None or not np.isfinite(candidate.theta).all():
        return candidate.point
    form, theta = problem.conic_form, candidate.theta
    assert isinstance(form.compiled, StructureProgram)
    gradient = form.objective.compute_gradient(
        theta, form.loss.compute_residual(theta) @ form.loss.A
    )[0]
    gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
    return form.lift_point(form.compiled.lift_point(theta, candidate.multipliers, gradient))
