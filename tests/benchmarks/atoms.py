"""Every CVXPY atom as a constraint: `solve()` beside `problem().solve("CLARABEL")`.

Usage: python -m tests.benchmarks.atoms [PATTERN], where PATTERN selects atoms by name.
"""

import re
import sys
import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np

import robustgames as rg
from tests.benchmarks.constraints import ATTACK
from tests.benchmarks.harness import measure_cpu_times, sample_correlated_data
from tests.regression.atoms import ATOMS, build_atom_constraint

FEATURE_COUNTS = [9, 100]


def measure_time_ratio(name, feature_count):
    """Return our time over CVXPY's, from a game that has its summary, and our method."""
    game = rg.RegressionGame(*sample_correlated_data(800, feature_count), **ATTACK)
    game = game.replace(constraints=build_atom_constraint(name, game.solve().theta))

    def solve_plain():
        with suppress(cp.SolverError):
            game.problem().solve("CLARABEL")

    solution = game.solve()
    assert solution.error <= 1e-8, solution
    ours, theirs = measure_cpu_times(game.solve, solve_plain, budget=0.15)
    return ours / theirs, solution.method


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ratios = []
    for name in filter(re.compile(sys.argv[1] if len(sys.argv) > 1 else "").search, ATOMS):
        cells = [measure_time_ratio(name, count) for count in FEATURE_COUNTS]
        ratios.append([ratio for ratio, _ in cells])
        print(f"| {name} |", *(f"{ratio:.2f} ({method}) |" for ratio, method in cells), flush=True)
    print("median", np.median(ratios, axis=0).round(2), "largest", np.max(ratios, axis=0).round(2))
