"""Robust counterparts from declaration to solution: python -m tests.benchmarks.counterparts

To add RSOME, pass the Python of a venv that has rsome and ecos. Each side uses its quickest solver.
"""

import json
import subprocess
import sys
import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np

import robustgames as rg
from tests.benchmarks import counterpart_data as data
from tests.benchmarks.harness import format_duration, measure_cpu_times


def declare_portfolio(is_automatic):
    mean, deviation = data.generate_portfolio()
    x = cp.Variable(len(mean))
    constraints = [cp.sum(x) == 1, x >= 0]
    if is_automatic:
        u = cp.Variable(len(mean))
        problem = cp.Problem(cp.Maximize((mean + cp.multiply(deviation, u)) @ x), constraints)
        budget = rg.Uncertainty(u, [cp.norm_inf(u) <= 1, cp.norm1(u) <= data.BUDGET])
        return rg.build_robust_counterpart(problem, budget)
    threshold = cp.Variable(nonneg=True)
    loss = data.BUDGET * threshold + cp.sum(cp.pos(cp.multiply(deviation, x) - threshold))
    return cp.Problem(cp.Maximize(mean @ x - loss), constraints)


def declare_linear_program(is_automatic, row_count=500):
    profit, A, b, axes = data.generate_linear_program(row_count)
    x = cp.Variable(len(profit))
    if is_automatic:
        U = cp.Variable(A.shape)
        problem = cp.Problem(cp.Maximize(profit @ x), [(A + cp.multiply(axes, U)) @ x <= b, x >= 0])
        return rg.build_robust_counterpart(problem, rg.Uncertainty(U, cp.norm(U, axis=1) <= 1))
    margins = cp.norm(cp.multiply(axes, x[None]), axis=1)
    return cp.Problem(cp.Maximize(profit @ x), [A @ x + margins <= b, x >= 0])


def declare_svm(is_automatic):
    X, y = data.generate_samples()
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    if is_automatic:
        D = cp.Variable(X.shape)
        loss = cp.sum(cp.pos(1 - cp.multiply(y, (X + D) @ w + b)))
        balls = rg.Uncertainty(D, cp.norm(D, axis=1) <= data.SAMPLE_RADIUS)
        return rg.build_robust_counterpart(cp.Problem(cp.Minimize(loss + cp.sum_squares(w))), balls)
    loss = cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b) + data.SAMPLE_RADIUS * cp.norm(w)))
    return cp.Problem(cp.Minimize(loss + cp.sum_squares(w)))


CASES = {
    "Budget portfolio of 2,000": declare_portfolio,
    "LP of 500×30 with ellipsoidal rows": declare_linear_program,
    "SVM of 1,000×20": declare_svm,
}


def solve_declaration(declare, is_automatic, solver):
    return declare(is_automatic).solve(solver)


def measure_rsome(python):
    command = [python, "-m", "tests.benchmarks.counterpart_rsome"]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def print_comparison(rsome_results):
    print("| Work | Automatic | By hand | Ratio | RSOME | Speed-up |\n" + "| --- " * 6 + "|")
    solvers = [name for name in ("CLARABEL", "ECOS") if name in cp.installed_solvers()]
    for (name, declare), rsome_result in zip(CASES.items(), rsome_results, strict=True):
        calls = [partial(solve_declaration, declare, a, s) for a in (True, False) for s in solvers]
        values = [call() for call in calls]
        automatic, manual = np.reshape(measure_cpu_times(*calls), (2, -1)).min(axis=1)
        cells = [
            name,
            format_duration(automatic),
            format_duration(manual),
            f"{manual / automatic:.2f}×",
            "",
            "",
        ]
        if rsome_result:
            values.append(rsome_result[1])
            cells[-2:] = format_duration(rsome_result[0]), f"{rsome_result[0] / automatic:.1f}×"
        np.testing.assert_allclose(values, values[0], rtol=1e-5)
        print(f"| {' | '.join(cells)} |", flush=True)


def print_growth():
    row_counts = 500, 2000, 8000
    times = measure_cpu_times(
        *(partial(declare_linear_program, True, count) for count in row_counts)
    )
    cells = (
        f"{count:,} rows in {format_duration(t)}"
        for count, t in zip(row_counts, times, strict=True)
    )
    print(f"\nThe LP's reformulation alone: {', '.join(cells)}.")
    for count in row_counts:
        tracemalloc.start()
        declare_linear_program(True, count)
        print(f"Peak heap for {count:,} rows: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    print_comparison(measure_rsome(sys.argv[1]) if sys.argv[1:] else [None] * len(CASES))
    print_growth()
