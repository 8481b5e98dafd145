"""The stress grids against the 150-digit reference.

Usage: python -m tests.benchmarks.accuracy [CSV files with the response last]
"""

import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

import cvxpy as cp
import numpy as np

import robustgames as rg
from tests.benchmarks import plain_cvxpy
from tests.regression.stress import OTHER_CONES, UNCERTAINTIES, list_real_cases, load_data
from tests.regression.unscaled_grid import list_cases

ROUNDOFF = 1e-12
# The status "optimal" counts as misleading past ten times this error.
OPTIMAL_STATUS_ERROR = 1e-4
COLUMNS = ["Solves", "Within 1e-6", "Within 1e-8", "Wrong", "Understated", "Refused"]


def measure_solver(problem, solver, measure_error):
    """Return the method's name, the true error and the estimate. A refusal has neither."""
    try:
        solution = problem.solve(solver)
    except rg.AccuracyError:
        return f"`solve({solver or ''})`", None, None
    return f"`solve({solver or ''})`", measure_error(solution), solution.error


def measure_plain_cvxpy(case, solver):
    X, y, _ = load_data(case.source, case.standardized, case.unit)
    c, function = case.problem(None).quartic_weight, case.forms[1]
    problem = plain_cvxpy.declare_game(
        X, y, c, lambda theta: np.atleast_1d(function(theta)).tolist()
    )
    try:
        problem.solve(solver, **({"time_limit_secs": 1} if solver == "SCS" else {}))
    except cp.SolverError:
        return f"plain CVXPY, {solver}", None, None
    theta = problem.var_dict["theta"].value
    estimate = OPTIMAL_STATUS_ERROR if problem.status == "optimal" else np.inf
    return f"plain CVXPY, {solver}", None if theta is None else case.error(theta), estimate


def measure_real_case(case):
    warnings.simplefilter("ignore")
    is_standard = case.set_name not in OTHER_CONES
    solvers = [name for name in plain_cvxpy.SOLVERS if name != "ECOS" or is_standard]
    results = [
        measure_solver(case.problem(each), solver, lambda solution: case.error(solution.theta))
        for solver in (None, *solvers)
        for each in case.spellings()
    ]
    if case.kind == "game" and is_standard:
        results += [measure_plain_cvxpy(case, solver) for solver in solvers]
    return "", results


def measure_unscaled_case(case):
    """Use every spelling by default, and the first and the last with each named solver."""
    warnings.simplefilter("ignore")
    spellings = case.description[0]
    pairs = [(each, None) for each in spellings]
    pairs += [(each, solver) for each in spellings[::2] for solver in plain_cvxpy.SOLVERS]
    return "" if case.is_representable else ", not representable", [
        measure_solver(case.build_problem(each), solver, case.measure_error)
        for each, solver in pairs
    ]


def print_report(title, measure_case, grid, map_function):
    counts = defaultdict(Counter)
    for suffix, results in map_function(measure_case, grid):
        for method, error, estimate in results:
            outcomes = [True, False, False, False, False, True]
            if error is not None:
                is_understated = error > 10 * estimate + ROUNDOFF
                outcomes[1:] = error <= 1e-6, error <= 1e-8, error > 1e-6, is_understated, False
            counts[title + suffix, method].update(
                dict(zip(COLUMNS, map(int, outcomes), strict=True))
            )
    for names, count in sorted(counts.items()):
        print(f"| {' | '.join([*names, *(f'{count[key]:,}' for key in COLUMNS)])} |", flush=True)


def print_tables(sources, map_function):
    print(f"| Problems | Method | {' | '.join(COLUMNS)} |\n" + "| --- " * 8 + "|")
    print_report("unscaled", measure_unscaled_case, list_cases(), map_function)
    # The reference takes seconds for each case. Strides that are prime to every axis vary them all.
    for title, grid in [
        ("real, game", list_real_cases(sources)[::5]),
        ("real, other cones", list_real_cases(sources, OTHER_CONES)[::7]),
        ("real, robust", list_real_cases(sources, kinds=UNCERTAINTIES)[::47]),
    ]:
        print_report(title, measure_real_case, grid, map_function)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print_tables(["diabetes", "cultivars", *sys.argv[1:]], pool.map)
