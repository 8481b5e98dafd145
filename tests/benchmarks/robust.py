"""Robust regression beside plain CVXPY and scikit-learn: python -m tests.benchmarks.robust

``--all`` adds the rows of size 20,000×100, on which plain CVXPY takes minutes.
"""

import sys
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.linear_model import Lasso

import robustgames as rg
from robustgames.uncertainty import Columnwise, Frobenius
from tests.benchmarks import plain_cvxpy
from tests.benchmarks.harness import print_header, run_benchmark, sample_correlated_data
from tests.benchmarks.regression import BenchmarkCase

RADIUS = 3.0
# With these, the fixed point is within 1e-6 of the solution.
LASSO_TOLERANCE, FIXED_POINT_TOLERANCE = 1e-13, 1e-9


def benchmark_counterpart(case, name, constraints, declare_constraints, target):
    def declare_reach(theta):
        return case.c**0.5 * cp.sum_squares(theta)

    declare = partial(
        plain_cvxpy.declare_robust_problem, case.X, case.y, declare_reach, declare_constraints
    )
    run_benchmark(
        f"{case.size}, counterpart, {name}",
        "plain CVXPY",
        lambda: case.build_game(constraints).robust_counterpart().solve(),
        plain_cvxpy.list_solver_calls(declare),
        target,
        budget=0.5,
    )


def benchmark_set(case, set_type, norm, name, constraints, declare_constraints):
    def declare_problem():
        return plain_cvxpy.declare_robust_problem(
            case.X, case.y, lambda t: RADIUS * norm(t), declare_constraints
        )

    run_benchmark(
        f"{case.size}, `{set_type.__name__}`, {name}",
        "plain CVXPY",
        lambda: rg.RobustRegression(case.X, case.y, set_type(RADIUS), constraints).solve(),
        plain_cvxpy.list_solver_calls(declare_problem),
        "10×",
        budget=0.5,
    )


def benchmark_constraints(case, names, named_target, function_target):
    unconstrained = case.build_game().robust_counterpart().solve().theta
    sets, function = (
        plain_cvxpy.build_binding_sets(unconstrained),
        plain_cvxpy.build_binding_function(unconstrained),
    )
    benchmark_counterpart(case, "unconstrained", None, lambda t: [], named_target)
    for name in names:
        benchmark_counterpart(case, name, *sets[name], named_target)
    benchmark_counterpart(case, "a function", function, function, function_target)


def solve_lasso_fixed_point(X, y, radius):
    """Minimize ‖r‖ + radius·‖θ‖₁ by warm-started lassos, each with the weight radius·‖r‖."""
    X, y = np.asfortranarray(X - X.mean(axis=0)), y - y.mean()
    lasso = Lasso(
        fit_intercept=False,
        precompute=X.T @ X,
        tol=LASSO_TOLERANCE,
        warm_start=True,
        max_iter=10**5,
    )
    previous, residual_norm = np.inf, np.linalg.norm(y)
    while abs(previous - residual_norm) > FIXED_POINT_TOLERANCE * residual_norm:
        lasso.alpha = radius * residual_norm / len(y)
        theta = lasso.fit(X, y, check_input=False).coef_
        previous, residual_norm = residual_norm, np.linalg.norm(y - X @ theta)
    return theta


def benchmark_lasso(radius):
    X, y, _ = sample_correlated_data(2_000, 500)

    def solve_columnwise():
        return rg.RobustRegression(X, y, Columnwise(radius)).solve()

    theta, solve_peer = solve_columnwise().theta, partial(solve_lasso_fixed_point, X, y, radius)
    assert np.linalg.norm(solve_peer() - theta) <= 1e-6 * np.linalg.norm(theta)
    work = f"2,000×500, `Columnwise({radius:g})`, {np.count_nonzero(theta)} nonzeros"
    run_benchmark(work, "lasso fixed point", solve_columnwise, solve_peer, "1×", budget=1.0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header()
    small = BenchmarkCase(800, 11)
    benchmark_constraints(small, small.sets, "10×", "2×")
    for set_type, norm in (Frobenius, cp.norm2), (Columnwise, cp.norm1):
        benchmark_set(small, set_type, norm, "unconstrained", None, lambda t: [])
        benchmark_set(small, set_type, norm, "`Box`", *small.sets["`Box`"])
    for radius in 0.3, RADIUS:
        benchmark_lasso(radius)
    if "--all" in sys.argv:
        benchmark_constraints(BenchmarkCase(20_000, 100), [], "200×", "200×")
