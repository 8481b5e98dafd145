"""The ordered list of solvers, and the rule that accepts an answer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers import (
    cholesky,
    composite_sqp,
    conjugate_gradient,
    fista,
    interior_point,
    ridge_path,
    sqp,
    trust_region,
    warm_start,
)
from robustgames.convex.solvers.acceptance import (
    check_in_row_space,
    check_structured_candidate,
    polish_candidate,
)
from robustgames.convex.solvers.candidate import (
    EARLY_EXIT_TOLERANCE,
    Candidate,
    SolveOptions,
    Solver,
    SolverResult,
)
from robustgames.convex.solvers.face_path import follow_face
from robustgames.convex.solvers.optimality.structured import bound_structured_error
from robustgames.convex.solvers.quadratic_program import QuadraticProgram
from robustgames.data.checks import Array

# From the quickest to the most general.
SOLVERS: tuple[Solver, ...] = (
    cholesky,
    conjugate_gradient,
    trust_region,
    fista,
    ridge_path,
    sqp,
    composite_sqp,
    warm_start,
    interior_point,
)

DEFAULT_OPTIONS = SolveOptions()
# A sweep follows a face for at most this many weights, or this many numbers, at a time.
MAX_BATCH_SIZE, MAX_BATCH_ENTRIES = 256, 2_000_000


def minimize_problem(
    problem: ConvexProblem,
    options: SolveOptions = DEFAULT_OPTIONS,
    start: SolverResult | None = None,
    solvers: Sequence[Solver] = SOLVERS,
) -> SolverResult:
    """Return the first result that is accurate enough, or the best. The caller applies ``tol``.

    Args:
        problem: The problem.
        options: With a named solver, only that is used, on CVXPY's own cone program.
        start: The result of a similar problem with the same declaration.
        solvers: The algorithms to try, in order.

    Raises:
        InfeasibleError: If the constraints are shown to have no solution.
    """
    candidates: Iterable[Candidate]
    if options.solver is None:
        applicable = (solver for solver in solvers if solver.accepts_problem(problem))
        candidates = (
            each for solver in applicable for each in solver.solve_problem(problem, start)
        )
    else:
        problem = ConvexProblem(problem.objective, problem.declaration.without_structure)
        backend = partial(
            QuadraticProgram.solve_with_cvxpy, solver=options.solver, options=options.solver_options
        )
        candidates = interior_point.solve_in_rounds(problem, backend, options.solver)
    # The conic check needs a dense summary, so on sparse rows it is used only to reach tol.
    goal = (
        options.tol
        if problem.objective.loss.is_operator
        else min(options.tol, EARLY_EXIT_TOLERANCE)
    )
    # Reading the structure calls the user's functions, which keep the caller's NumPy settings.
    _ = problem.structure
    results: list[SolverResult] = []
    with np.errstate(all="ignore"):
        for result in _check_candidates(problem, candidates, options):
            if result.error <= (options.tol if result.is_converged or not options.polish else goal):
                return result
            results.append(result)
    if not results:
        problem.check_conic_size()
    return min(results, key=attrgetter("error", "violation"))


def _check_candidates(
    problem: ConvexProblem, candidates: Iterable[Candidate], options: SolveOptions
) -> Iterator[SolverResult]:
    for candidate in candidates:
        if candidate.multipliers is not None:
            yield check_structured_candidate(problem, candidate)
            if (result := check_in_row_space(problem, candidate)) is not None:
                yield result
        if candidate.term_duals is None and (
            problem.has_conic_form or candidate.multipliers is None
        ):
            yield polish_candidate(problem, candidate, options.polish or options.solver is None)


def minimize_for_weights(
    objective: NormObjective, declaration: Declaration, weights: Array
) -> list[SolverResult]:
    """Return the result for each weight c of a quartic objective."""
    distinct, indices = np.unique(weights, return_inverse=True)
    results: list[SolverResult] = []
    batch_size = max(min(MAX_BATCH_SIZE, MAX_BATCH_ENTRIES // declaration.size), 1)
    while len(results) < len(distinct):
        problem = ConvexProblem(
            replace(objective, weight=float(distinct[len(results)])), declaration
        )
        results.append(minimize_problem(problem, start=results[-1] if results else None))
        # Short batches first, since a face may last for only a few weights.
        count = batch_size if problem.is_unconstrained else min(16, batch_size)
        while problem.objective.has_penalty and len(results) < len(distinct):
            batch = distinct[len(results) :][:count, None]
            accepted = _follow_path(problem, results[-1], batch)
            results += accepted
            if len(accepted) < len(batch):
                break
            problem = ConvexProblem(replace(objective, weight=batch.item(-1)), declaration)
            count = min(4 * count, batch_size)
    return [results[index] for index in indices]


@np.errstate(all="ignore")
def _follow_path(problem: ConvexProblem, known: SolverResult, weights: Array) -> list[SolverResult]:
    """Return the results for as many of the next weights as the check accepts on the known face."""
    objective, structure = replace(problem.objective, weight=weights), problem.structure
    # Where the cheap bound failed for the known result, it would fail for its neighbors too.
    if structure is None or known.point is not None or objective.loss.is_operator:
        return []
    if structure.is_empty:
        thetas, multipliers = ridge_path.minimize_on_path(objective), np.zeros((len(weights), 0))
    elif face := follow_face(problem, known, weights):
        thetas, multipliers = face
    else:
        return []
    errors, violations, bound_multipliers, multipliers = bound_structured_error(
        objective, structure, thetas, multipliers
    )
    is_accepted = errors <= EARLY_EXIT_TOLERANCE
    violations, errors = np.broadcast_to(violations, len(weights)).tolist(), errors.tolist()
    return [
        SolverResult(
            thetas[i],
            errors[i],
            "ridge path",
            True,
            violations[i],
            structure.split_duals(bound_multipliers[i], multipliers[i]),
            multipliers=multipliers[i],
        )
        for i in range(len(weights) if is_accepted.all() else is_accepted.argmin())
    ]
