"""The regression game's extensions, timed: python -m tests.benchmarks.extensions"""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np

import robustgames as rg
from tests.benchmarks import plain_cvxpy
from tests.benchmarks.harness import print_header, run_benchmark, sample_correlated_data

ATTACK = {"n_learners": 5, "attack_prob": 0.8, "attack_cost": 5.0}
BUDGET = 0.5
SWEEP_SIZE = 200


def compare_single_solves(row_count, feature_count):
    X, y, z = sample_correlated_data(row_count, feature_count)
    size = f"{row_count:,}×{feature_count}"

    def solve_game(**keywords):
        return rg.RegressionGame(X, y, z, **(ATTACK | keywords)).solve()

    def time_pair(work, beside, ours, theirs, target):
        calls = partial(solve_game, **ours), partial(solve_game, **theirs)
        run_benchmark(f"{size}, {work}", beside, *calls, target, BUDGET)

    unconstrained = solve_game()
    ball = {"constraints": rg.sets.Ball(abs(unconstrained.theta).sum() / 2, p=1)}
    weight = solve_game(**ball).duals[0]
    lasso = {"penalty": lambda theta: weight * cp.norm1(theta)}
    time_pair("ℓ1 penalty", "the ℓ1 `Ball` with that solution", lasso, ball, "0.67×")
    costs = np.geomspace(1, 25, feature_count)
    time_pair("a cost for each feature", "one number", {"attack_cost": costs}, {}, "0.83×")
    time_pair("a cost matrix", "one number", {"attack_cost": np.diag(costs) + 1}, {}, "")
    selection = {"constraints": ball["constraints"].select_features(range(feature_count - 1))}
    time_pair("`select_features`", "the set on all features", selection, ball, "1×")
    limit = np.quantile(unconstrained.predict(X), 0.9)
    bounded = {"constraints": lambda theta, intercept: X @ theta + intercept <= limit}
    centered = {"constraints": lambda theta: (X - X.mean(0)) @ theta <= limit - y.mean()}
    time_pair("bounded predictions", "the same rows on θ alone", bounded, centered, "")


def compare_sweeps(row_count, feature_count, names):
    X, y, z = sample_correlated_data(row_count, feature_count)
    game = rg.RegressionGame(X, y, z, **ATTACK)
    unconstrained, p = game.solve().theta, cp.Parameter(nonneg=True, name="p")
    max_weight = 2 * abs((y - y.mean()) @ X).max()
    families = {
        "ℓ1 radius": ("constraints", lambda t: [cp.norm1(t) <= p], abs(unconstrained).sum()),
        "ℓ2 radius": ("constraints", lambda t: [cp.norm(t) <= p], np.linalg.norm(unconstrained)),
        "box": ("constraints", lambda t: [cp.abs(t) <= p], abs(unconstrained).max()),
        "lasso weight": ("penalty", lambda t: p * cp.norm1(t), max_weight),
        "total variation": (
            "constraints",
            lambda t: [cp.tv(t) <= p],
            abs(np.diff(unconstrained)).sum(),
        ),
    }

    def sweep_game(keyword, function, values):
        return rg.RegressionGame(X, y, z, **ATTACK, **{keyword: function}).sweep(p=values)

    def resolve_problem(keyword, function, values, solver):
        # An expert compresses the rows first.
        R = np.linalg.qr(np.c_[X, y] - np.c_[X, y].mean(axis=0), mode="r")
        theta = cp.Variable(feature_count)
        cost = cp.sum_squares(R[:, :-1] @ theta - R[:, -1])
        cost += game.quartic_weight * cp.square(cp.sum_squares(theta))
        if keyword == "penalty":
            problem = cp.Problem(cp.Minimize(cost + function(theta)))
        else:
            problem = cp.Problem(cp.Minimize(cost), function(theta))
        for p.value in values:
            problem.solve(solver)

    for name in names or families:
        keyword, function, largest = families[name]
        arguments = keyword, function, np.linspace(0.02, 1, SWEEP_SIZE) * largest
        run_benchmark(
            f"{row_count:,}×{feature_count}, sweep of {SWEEP_SIZE} values, {name}",
            "DPP re-solves in plain CVXPY",
            partial(sweep_game, *arguments),
            [partial(resolve_problem, *arguments, solver) for solver in plain_cvxpy.SOLVERS],
            "5×",
            BUDGET,
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Solution may be inaccurate")
    print_header()
    compare_single_solves(800, 11)
    compare_single_solves(5000, 100)
    compare_sweeps(800, 11, None)
    compare_sweeps(2000, 30, ["lasso weight"])
