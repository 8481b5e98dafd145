"""Constraint functions through each interface, with equal and with mixed column units.

Usage: python -m tests.benchmarks.interfaces
"""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np

import robustgames as rg
from tests.benchmarks.constraints import ATTACK, build_functions
from tests.benchmarks.harness import format_duration, measure_cpu_times, sample_correlated_data

ROW_COUNT, FEATURE_COUNT, TYPE_COUNT = 2000, 100, 10
FUNCTION_NAMES = ["ℓ1 ball", "total variation", "group lasso", "`log_sum_exp`"]
ATTACK_COSTS = np.geomspace(1, 25, 100)


def list_calls(X, y, z, function):
    """Return the call of each interface, by name."""
    game = rg.RegressionGame(X, y, z, **ATTACK, constraints=function)
    parts = (slice(i, None, TYPE_COUNT) for i in range(TYPE_COUNT))
    types = [game.replace(X=X[rows], y=y[rows], target=z[rows]) for rows in parts]
    columnwise = rg.RobustRegression(X, y, rg.uncertainty.Columnwise(0.3), function)
    grid = ATTACK | {"attack_cost": ATTACK_COSTS, "cv": 2, "models": ["equilibrium"]}
    return {
        "`solve`": game.solve,
        "`problem().solve`, Clarabel": partial(solve_plain, game),
        "`sweep`, 100 attack costs": partial(game.sweep, attack_cost=ATTACK_COSTS),
        "`compare`, the same on 2 splits": partial(
            rg.compare, X, y, z, **grid, constraints=function
        ),
        "the robust counterpart": game.robust_counterpart().solve,
        "`Columnwise`": columnwise.solve,
        "`Columnwise`, `problem().solve`": partial(solve_plain, columnwise),
        f"`AsymmetricGame`, {TYPE_COUNT} types": rg.AsymmetricGame(types).solve,
    }


def solve_plain(game):
    try:
        return game.problem().solve("CLARABEL")
    except cp.SolverError:
        return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    X, y, z = sample_correlated_data(ROW_COUNT, FEATURE_COUNT)
    cells = {}
    for name in FUNCTION_NAMES:
        for rows in X, X * np.geomspace(1e-3, 1e3, FEATURE_COUNT):
            function = build_functions(rg.RegressionGame(rows, y, z, **ATTACK).solve().theta)[name]
            calls = list_calls(rows, y, z, function)
            for label, seconds in zip(calls, measure_cpu_times(*calls.values()), strict=True):
                cells.setdefault(label, {}).setdefault(name, []).append(format_duration(seconds))
    print("| Interface |", *(f"{name} |" for name in FUNCTION_NAMES), "\n" + "| --- " * 5 + "|")
    for label, row in cells.items():
        print(f"| {label} |", *(f"{'; '.join(pair)} |" for pair in row.values()))
