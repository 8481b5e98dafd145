"""The order in which the methods are applied to Φ, and the rule that accepts an equilibrium."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers.candidate import SolveOptions, SolverResult
from robustgames.convex.solvers.dispatch import DEFAULT_OPTIONS, minimize_problem
from robustgames.errors import AccuracyError, check_accuracy
from robustgames.regression.asymmetric.block_coordinate_descent import (
    solve_block_coordinate_descent,
)
from robustgames.regression.asymmetric.equilibrium import Equilibrium
from robustgames.regression.asymmetric.newton_system import SmoothPotential
from robustgames.regression.asymmetric.optimality import measure_change
from robustgames.regression.asymmetric.potential import Potential
from robustgames.regression.asymmetric.problem import check_cone_order, solve_scaled_problem
from robustgames.regression.asymmetric.projected_newton import minimize_within_bounds
from robustgames.regression.asymmetric.validation import build_declarations
from robustgames.regression.solutions import build_quartic_solution


def solve_uncoupled_types(
    potential: Potential,
    declarations: Sequence[Declaration],
    options: SolveOptions = DEFAULT_OPTIONS,
) -> dict[int, SolverResult]:
    """Return the solution of each type with k = 0, by its index. No other type affects it."""
    results = {}
    for i, own in enumerate(potential.types):
        if not own.coupling:
            objective = NormObjective(own.learner.loss, 0.0)
            results[i] = minimize_problem(ConvexProblem(objective, declarations[i]), options)
    return results


def minimize_potential(
    potential: Potential, options: SolveOptions = DEFAULT_OPTIONS
) -> tuple[Equilibrium, list[SolverResult]]:
    """Return the equilibrium, and each type's result with the values of its auxiliary variables.

    Raises:
        AccuracyError: If an error is above ``options.tol``, or the named solver finds no point.
    """
    if options.solver is not None:
        check_cone_order(potential)
    declarations, smooth = build_declarations(potential.types), SmoothPotential(potential)
    fixed = solve_uncoupled_types(potential, declarations, options)
    start = minimize_within_bounds(smooth, declarations, fixed)
    results = solve_block_coordinate_descent(smooth, declarations, fixed, start, options.tol)
    if options.solver is not None and potential.coupled_indices:
        results = _run_named_solver(smooth, declarations, results, options)
    equilibrium = _build_equilibrium(potential, declarations, results)
    worst = int(np.argmax([result.error for result in results]))
    advice = (
        f"That error is in games[{worst}]. Loosen tol, drop nearly dependent columns, or merge "
        "nearly identical learner types."
    )
    _, error, method, *_ = results[worst]
    check_accuracy(equilibrium, error, options.tol, method, advice, results[worst].status)
    return equilibrium, results


def _run_named_solver(
    smooth: SmoothPotential,
    declarations: Sequence[Declaration],
    estimates: Sequence[SolverResult],
    options: SolveOptions,
) -> list[SolverResult]:
    """Return the named solver's answer. The ``estimates`` give only the units of its problem."""
    potential, thetas = smooth.potential, [result.theta for result in estimates]
    points, status = solve_scaled_problem(potential, declarations, thetas, options)
    if points is None:
        raise AccuracyError(
            f"solver={options.solver!r} found no point of the potential's problem (status "
            f"{status}). Name another solver, or none. The answer of the sweeps is in .best.",
            _build_equilibrium(potential, declarations, estimates),
        )
    fixed = {i: result for i, result in enumerate(estimates) if i not in points}
    start = potential.stack_coefficients([points.get(i, x) for i, x in enumerate(thetas)])
    results = solve_block_coordinate_descent(smooth, declarations, fixed, start, options.tol)
    for i, x in points.items():
        results[i] = result = results[i]._replace(status=status)
        if options.polish:
            results[i] = result._replace(method=f"{options.solver} and sweeps")
            continue
        own, compiled = potential.types[i], declarations[i].without_structure.compiled
        change = x[: own.learner.size] - result.theta[: own.learner.size]
        results[i] = result._replace(
            theta=x[: len(result.theta)],
            error=result.error + measure_change(own, result, change, 0.0),
            method=str(options.solver),
            violation=compiled.program.compute_violation(x),
            variable_values=compiled.recover_values(x) if result.variable_values else (),
        )
    return results


def _build_equilibrium(
    potential: Potential, declarations: Sequence[Declaration], results: Sequence[SolverResult]
) -> Equilibrium:
    V = potential.stack_coefficients([result.theta for result in results]) * potential.attackable
    solutions, own_costs = [], np.zeros(len(V))
    for i, (own, result) in enumerate(zip(potential.types, results, strict=True)):
        objective = potential.build_block_objective(i, V)
        solution = build_quartic_solution(own.learner, objective, declarations[i], result, np.inf)
        is_ridge = len(V) == 1 or not own.coupling
        solutions.append(solution if is_ridge else replace(solution, ridge_penalty=np.nan))
        own_costs[i] = own.compute_own_cost(result, declarations[i])
    return Equilibrium(tuple(solutions), potential.compute_value(own_costs, V))
