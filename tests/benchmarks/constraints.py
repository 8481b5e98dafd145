"""Constraint functions and shapes of data beside an expert's code.

Usage: python -m tests.benchmarks.constraints [PATTERN], where PATTERN selects rows by name.
"""

import re
import sys
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse

import robustgames as rg
from tests.benchmarks import experts, plain_cvxpy
from tests.benchmarks.harness import print_header, run_benchmark, sample_correlated_data

ATTACK = {"n_learners": 5, "attack_prob": 0.8, "attack_cost": 5.0}
SHAPES = [(800, 11), (2000, 100), (2000, 500)]


def solve_game(X, y, z, constraints=None):
    return rg.RegressionGame(X, y, z, **ATTACK, constraints=constraints).solve()


def build_functions(unconstrained):
    """Return constraint functions that cut off the unconstrained solution."""
    size, group_count = len(unconstrained), max(len(unconstrained) // 5, 1)
    side, length, total = (
        0.5 * abs(unconstrained).max(),
        0.5 * np.linalg.norm(unconstrained),
        0.5 * abs(unconstrained).sum(),
    )
    variation = 0.5 * abs(np.diff(unconstrained)).sum()
    group_total = (
        0.5 * np.linalg.norm(unconstrained[: 5 * group_count].reshape(-1, 5), axis=1).sum()
    )
    rate = 2 / unconstrained.std()
    level = np.log(size) + 0.3 * np.log(np.exp(rate * unconstrained).mean())

    def limit_groups(t):
        blocks = cp.reshape(t[: 5 * group_count], (group_count, 5), order="C")
        return [cp.sum(cp.norm(blocks, axis=1)) <= group_total]

    return {
        "bounds": lambda t: [t >= -side, t <= side],
        "ℓ1 ball": lambda t: [cp.norm1(t) <= total],
        "ℓ2 ball": lambda t: [cp.norm(t) <= length],
        "total variation": lambda t: [cp.tv(t) <= variation],
        "group lasso": limit_groups,
        "`log_sum_exp`": lambda t: [cp.log_sum_exp(rate * t) <= level],
    }


def build_prediction_functions(X, unconstrained):
    """Return limits on the predictions that cut off the unconstrained solution."""
    values, count = X @ unconstrained, len(X)
    tail = 0.6 * np.sort(values)[-count // 10 :].mean()
    huber = 0.5 * cp.sum(cp.huber(values, 0.3)).value
    level = np.log(count) + 0.4 * np.log(np.exp(values).mean())

    def limit_tail(t):
        threshold = cp.Variable()
        return [threshold + cp.sum(cp.pos(X @ t - threshold)) / (0.1 * count) <= tail]

    return {
        "CVaR with a variable of its own": limit_tail,
        "CVaR": lambda t: [cp.cvar(X @ t, 0.9) <= tail],
        "Huber": lambda t: [cp.sum(cp.huber(X @ t, 0.3)) <= huber],
        "`abs`": lambda t: [cp.sum(cp.abs(X @ t)) <= 0.6 * abs(values).sum()],
        "`log_sum_exp`": lambda t: [cp.log_sum_exp(X @ t) <= level],
    }


def list_linear_cases(unconstrained):
    """Yield a name, a constraint function and DAQP's data for the same set."""
    size, side = len(unconstrained), 0.5 * abs(unconstrained).max()
    limits = np.append(np.full(size, side), 0.0)
    sense = np.append(np.zeros(size), 5).astype(np.intc)
    data = np.ones((1, size)), limits, -limits, sense
    yield "a box with an equality", lambda t: [t >= -side, t <= side, cp.sum(t) == 0], data
    A = np.random.default_rng(0).standard_normal((5 * size, size)) / np.linalg.norm(unconstrained)
    b = np.ones(len(A))
    yield "5d inequalities", lambda t: [A @ t <= b], (A, b, -np.inf * b, np.zeros(len(b), np.intc))


def list_cases():
    """Yield the name, the peer's name, our call and the peer's call."""
    for shape in [*SHAPES, (400, 10), (5000, 10)]:
        X, y, z = sample_correlated_data(*shape)
        c, unconstrained = (
            plain_cvxpy.compute_quartic_weight(y, z, **ATTACK),
            solve_game(X, y, z).theta,
        )
        ours, prefix = partial(solve_game, X, y, z), f"{shape[0]:,}×{shape[1]}"
        functions = (
            build_functions(unconstrained)
            if shape in SHAPES
            else build_prediction_functions(X, unconstrained)
        )
        for name, function in functions.items():
            peer = partial(experts.solve_gram_cvxpy, X, y, c, function)
            label = name if shape in SHAPES else f"on the predictions, {name}"
            yield f"{prefix}, {label}", "expert CVXPY", partial(ours, function), peer
        for name, function, data in list_linear_cases(unconstrained) if shape in SHAPES else ():
            peer = partial(experts.solve_newton_daqp, X, y, c, *data)
            yield f"{prefix}, {name}", "Newton with DAQP", partial(ours, function), peer
    for name, peer_name, sample_data, solve_peer in [
        (
            "4,000×1,500",
            "Cholesky and a root",
            partial(sample_correlated_data, 4000, 1500),
            experts.solve_cholesky_root,
        ),
        ("200×50,000", "dual ridge", sample_wide_data, experts.solve_dual_ridge),
        (
            "100,000×5,000, sparse",
            "Newton–CG",
            partial(sample_sparse_data, 100_000, 5000),
            experts.solve_newton_cg,
        ),
        (
            "50,000×100,000, sparse",
            "Newton–CG",
            partial(sample_sparse_data, 50_000, 100_000),
            experts.solve_newton_cg,
        ),
    ]:
        if is_selected(name := f"{name}, unconstrained"):
            X, y, z = sample_data()
            c = plain_cvxpy.compute_quartic_weight(y, z, **ATTACK)
            yield name, peer_name, partial(solve_game, X, y, z), partial(solve_peer, X, y, c)


def sample_wide_data():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(200)
    return rng.standard_normal((200, 50_000)), y, y + 2


def sample_sparse_data(row_count, feature_count):
    """Return rows of about 30 words, whose frequencies follow Zipf's law."""
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(10, feature_count + 10)
    words = rng.choice(feature_count, 30 * row_count, p=frequencies / frequencies.sum())
    entries = np.ones(len(words)), (np.arange(row_count).repeat(30), words)
    X = scipy.sparse.csr_array(entries, (row_count, feature_count))
    y = X @ rng.standard_normal(feature_count) / 30**0.5 + 0.5 * rng.standard_normal(row_count)
    return X, y, y + 0.1


def is_selected(name):
    return re.search(sys.argv[1] if len(sys.argv) > 1 else "", name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header()
    for name, peer_name, ours, peer in list_cases():
        if is_selected(name):
            solution = ours()
            assert solution.error <= 1e-8, solution
            np.testing.assert_allclose(
                peer(), solution.theta, atol=1e-2 * abs(solution.theta).max()
            )
            run_benchmark(name, peer_name, ours, peer, "", budget=0.5)
