"""The regression game beside its alternatives: python -m tests.benchmarks.regression"""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.linear_model import Ridge

import robustgames as rg
from tests.benchmarks import plain_cvxpy
from tests.benchmarks.harness import print_header, run_benchmark, sample_correlated_data

ATTACK = {"n_learners": 5, "attack_prob": 0.8, "attack_cost": 5.0}


class BenchmarkCase:
    def __init__(self, rows, features):
        self.X, self.y, self.z = sample_correlated_data(rows, features)
        self.size, self.unconstrained = f"{rows:,}×{features}", self.solve_game().theta
        self.c = plain_cvxpy.compute_quartic_weight(self.y, self.z, **ATTACK)
        self.sets = plain_cvxpy.build_binding_sets(self.unconstrained)

    def build_game(self, constraints=None):
        return rg.RegressionGame(self.X, self.y, self.z, **ATTACK, constraints=constraints)

    def solve_game(self, constraints=None):
        return self.build_game(constraints).solve()

    def benchmark_plain_cvxpy(self, name, ours, theirs, target):
        peers = plain_cvxpy.list_solver_calls(
            partial(plain_cvxpy.declare_game, self.X, self.y, self.c, theirs)
        )
        run_benchmark(
            f"{self.size}, {name}", "plain CVXPY", partial(self.solve_game, ours), peers, target
        )

    def benchmark_function(self, target):
        function = plain_cvxpy.build_binding_function(self.unconstrained)
        self.benchmark_plain_cvxpy("a function", function, function, target)

    def benchmark_box(self, target):
        box = self.sets["`Box`"][0]
        peer = partial(
            plain_cvxpy.solve_lbfgsb, self.X, self.y, self.c, 0.5 * abs(self.unconstrained).max()
        )
        run_benchmark(
            f"{self.size}, `Box`", "L-BFGS-B", partial(self.solve_game, box), peer, target
        )

    def benchmark_sweep(self, name, ours, theirs, target):
        costs = np.geomspace(0.5, 500, 1000)

        def solve_sweep(solver):
            c = cp.Parameter(nonneg=True)
            problem = plain_cvxpy.declare_game(self.X, self.y, c, theirs)
            for c.value in self.c * (ATTACK["attack_cost"] / costs) ** 2:
                problem.solve(solver)

        run_benchmark(
            f"sweep of 1,000 attack costs, {name}",
            "DPP re-solves in plain CVXPY",
            lambda: self.build_game(ours).sweep(attack_cost=costs),
            [partial(solve_sweep, solver) for solver in plain_cvxpy.SOLVERS],
            target,
        )


def measure_small_games():
    case = BenchmarkCase(800, 11)
    ridge = Ridge(solver="cholesky")
    run_benchmark(
        "800×11, unconstrained",
        "`Ridge.fit`",
        case.solve_game,
        lambda: ridge.fit(case.X, case.y),
        "3×",
    )
    case.benchmark_box("2×")
    for name, forms in case.sets.items():
        case.benchmark_plain_cvxpy(name, *forms, "20×")
    case.benchmark_function("4×")


def measure_sweeps():
    case = BenchmarkCase(800, 11)
    case.benchmark_sweep("unconstrained", None, lambda t: [], "300×")
    case.benchmark_sweep("ℓ1 `Ball`", *case.sets["ℓ1 `Ball`"], "60×")


def measure_large_games():
    BenchmarkCase(20_000, 100).benchmark_function("400×")
    BenchmarkCase(2000, 500).benchmark_box("1×")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header()
    measure_small_games()
    measure_sweeps()
    measure_large_games()
