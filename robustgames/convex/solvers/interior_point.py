"""A conic solver on the scaled cone program. It accepts every problem within the size limit.

The solver finds the large terms of the solution and its active constraints, and Newton's method
does the rest. The scales come from a guess at the solution, so each round rescales by the last.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import sqrt

import numpy as np

from robustgames.convex.program.cone_program import ConeProgram, PrimalDualPoint, join_programs
from robustgames.convex.program.cones import ConeProduct, SecondOrderCones
from robustgames.convex.program.conic_form import ConicForm
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.program.scaling import ScaledProgram
from robustgames.convex.solvers.candidate import Candidate, SolverResult
from robustgames.convex.solvers.infeasibility import check_feasibility, estimate_feasible_size
from robustgames.convex.solvers.quadratic_program import QuadraticProgram
from robustgames.convex.solvers.ridge_path import minimize_unconstrained
from robustgames.data.checks import Array

type ConicBackend = Callable[[QuadraticProgram], tuple[PrimalDualPoint | None, str]]

MAX_ROUNDS = 4
# With coefficients of more different sizes, a rough solution gets the small ones' activity wrong.
MAX_ROUGH_SCALE_RATIO = 30
# The unconstrained minimizer only sets the first scales, so it can be rough.
START_TOLERANCE = 0.3


def accepts_problem(problem: ConvexProblem) -> bool:
    return problem.has_conic_form


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    return solve_in_rounds(problem, QuadraticProgram.solve_with_clarabel, "CLARABEL")


def solve_in_rounds(
    problem: ConvexProblem, backend: ConicBackend, name: str
) -> Iterator[Candidate]:
    """Yield the backend's answer under successively better scales.

    Raises:
        InfeasibleError: If the first answer is rejected, and the set is shown to be empty.
    """
    form, theta = problem.conic_form, minimize_unconstrained(problem.objective, START_TOLERANCE)
    if problem.structure is not None:
        theta = problem.structure.clip_to_bounds(theta)
    constraints, size = problem.declaration.compiled.program, len(theta)
    scales, has_failed = (
        form.estimate_variable_scales(form.loss.estimate_variable_scales(theta)),
        False,
    )
    for index in range(MAX_ROUNDS):
        scaled, quadratic_program = _scale_problem(form, scales)
        ratio = float(scales[:size].max() / scales[:size].min())
        is_rough = not index and ratio <= MAX_ROUGH_SCALE_RATIO
        point, status = backend(replace(quadratic_program, is_rough=is_rough))
        if point is None:
            yield Candidate(theta, name, status=status)
        else:
            v = scaled.program.compute_slack(point.x) - point.y
            slack = scaled.program.cones.project(v)
            x, y = scaled.unscale_point(PrimalDualPoint(point.x, slack - v))
            rows, variables = slice(form.program.row_count), slice(form.program.variable_count)
            point, slack = PrimalDualPoint(x[variables], y[rows]), (slack * scaled.row_scales)[rows]
            yield Candidate(x[:size], name, None, point, slack, status, is_rough=is_rough)
        if not index:
            check_feasibility(constraints, size, backend)
        if point is not None:
            scales = form.estimate_variable_scales(
                form.loss.estimate_variable_scales(point.x[:size])
            )
            scales = np.maximum(scales, abs(point.x)) if index % 2 else scales
        elif has_failed:
            return
        else:
            # The constraints may hold θ far from any size that the loss suggests.
            has_failed = True
            scales = form.estimate_variable_scales(estimate_feasible_size(constraints, size))


def _scale_problem(form: ConicForm, scales: Array) -> tuple[ScaledProgram, QuadraticProgram]:
    """Return the problem with a quadratic objective, in units where its largest term is 1."""
    objective, loss, program = form.objective, form.basis_loss, form.program
    diagonal, cost = np.zeros(program.variable_count), program.cost.copy()
    factor, indices = np.zeros((0, 0)), np.arange(0)
    if objective.loss_power == 2:
        # With the square expanded, a large constant residual cannot hide the part that θ changes.
        indices = form.loss_indices
        factor = loss.A * scales[indices]
        cost[indices] -= 2 * loss.normal_response
    program = replace(program, cost=cost)
    if objective.has_penalty and objective.penalty_power == 2:
        diagonal[form.penalized] = objective.weight * form.penalty_roots**2
    elif objective.has_penalty and objective.penalty_power == 4:
        program = join_programs([program, _build_square_epigraph(form)], program.variable_count)
        scales = np.append(scales, np.max(scales[form.penalized] * form.penalty_roots) ** 2)
        diagonal = np.append(diagonal, objective.weight)
    diagonal *= scales**2
    terms = diagonal, abs(program.cost) * scales, np.vecdot(factor.T, factor.T)
    objective_scale = float(np.concatenate(terms).max()) or 1.0
    scaled = ScaledProgram.from_scales(program, scales, objective_scale)
    factor = factor / sqrt(objective_scale)
    return scaled, QuadraticProgram(scaled.program, diagonal / objective_scale, factor, indices)


def _build_square_epigraph(form: ConicForm) -> ConeProgram:
    """Return ‖w‖² ≤ t for a new last variable t, as the rotated cone (t, ½, w)."""
    count, size = len(form.penalized), form.program.variable_count
    rows, columns = np.append(0, 2 + np.arange(count)), np.append(size, form.penalized)
    h = np.concatenate([[0, 0.5], np.zeros(count)])
    cone = SecondOrderCones(np.array([count + 2]), np.array([True]))
    entries = MatrixEntries(rows, columns, np.append(1.0, form.penalty_roots))
    return ConeProgram(entries, h, ConeProduct((cone,)), np.zeros(size + 1))
