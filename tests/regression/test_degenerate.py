"""Rank-deficient designs, constant responses and nonunique minimizers."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import robustgames as rg
from robustgames import sets
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers.dispatch import minimize_problem
from robustgames.convex.solvers.optimality.structured import bound_structured_error
from robustgames.uncertainty import Columnwise, Frobenius
from tests.regression import reference
from tests.regression.stress import describe_binding_set
from tests.regression.textbook import (
    ATTACK,
    TextbookGame,
    build_small_game,
    compute_relative_distance,
    sample_data,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

SOLVERS = [None, "CLARABEL", "SCS"]


def generate_rank_deficient_data(design):
    X, y, z = sample_data(4, 9) if design == "wide" else sample_data()
    extra_columns = {
        "wide": [],
        "duplicate": [X[:, 0]],
        "sum": [X[:, 0] + 0.1 * X[:, 1]],
        "constant": [np.full(len(y), 0.1)],
        "zero": [np.zeros(len(y))],
        "one-hot": list(np.eye(3)[np.arange(len(y)) % 3].T),
    }[design]
    return np.column_stack([X, *extra_columns]), y, z


DESIGNS = ["wide", "duplicate", "sum", "constant", "zero", "one-hot"]


@pytest.mark.slow
@pytest.mark.parametrize("set_name", ["none", "nonnegative", "l1", "simplex", "ellipsoid"])
@pytest.mark.parametrize("design", DESIGNS)
def test_penalized_solution_is_unique(design, set_name):
    X, y, z = generate_rank_deficient_data(design)
    game = rg.RegressionGame(X, y, z, **ATTACK)
    named_set, function, shape = describe_binding_set(set_name, game.solve().theta)
    expected = reference.solve_equilibrium(reference.Moments(X, y), game.quartic_weight, shape)
    for constraints, solver in zip([named_set, function, named_set], SOLVERS, strict=True):
        solution = game.replace(constraints=constraints).solve(solver)
        assert solution.unique
        assert compute_relative_distance(solution.theta, expected) < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("attack_cost", [1e3, 1e5, 1e7, 1e9])
@pytest.mark.parametrize("set_name", ["none", "nonnegative", "box", "l1", "monotone"])
@pytest.mark.parametrize("design", ["wide", "duplicate", "one-hot"])
def test_small_penalty_accuracy(design, set_name, attack_cost):
    X, y, z = generate_rank_deficient_data(design)
    game = rg.RegressionGame(X, y, z, **ATTACK | {"attack_cost": attack_cost})
    named_set, _, shape = describe_binding_set(set_name, game.solve().theta)
    expected = reference.solve_equilibrium(reference.Moments(X, y), game.quartic_weight, shape)
    solution = game.replace(constraints=named_set).solve()
    assert compute_relative_distance(solution.theta, expected) < min(
        1e-8, 10 * solution.error + 1e-11
    )


def test_zero_solution_with_constant_column():
    X, _, z = generate_rank_deficient_data("constant")
    game = rg.RegressionGame(X, -X.sum(axis=1), z, **ATTACK, constraints=sets.NonNegative())
    assert not game.solve().theta.any()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("design", DESIGNS)
def test_unpenalized_solution_has_minimum_norm(design, solver):
    X, y, z = generate_rank_deficient_data(design)
    solution = rg.RegressionGame(X, y, z, **ATTACK | {"attack_prob": 0}).solve(solver)
    assert not solution.unique
    assert (
        compute_relative_distance(
            solution.theta, np.linalg.lstsq(X - X.mean(0), y - y.mean(), 1e-10)[0]
        )
        < 1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("bound", [0.2, 50])
@pytest.mark.parametrize("design", DESIGNS)
def test_nonunique_constrained_optimal_value(design, bound, solver):
    X, y, z = generate_rank_deficient_data(design)
    attack = ATTACK | {"attack_prob": 0}
    solution = rg.RegressionGame(X, y, z, **attack, constraints=sets.Box(0, bound)).solve(solver)
    _, reference_problem = TextbookGame(X, y, z, **attack).solve(lambda t: [t >= 0, t <= bound])
    assert solution.value == pytest.approx(reference_problem.value, rel=1e-8, abs=1e-10)
    assert solution.violation < 1e-12
    if design in ("constant", "zero") or (bound == 50 and design in ("duplicate", "one-hot")):
        assert not solution.unique


def test_constraints_give_uniqueness():
    X, y, z = generate_rank_deficient_data("duplicate")
    game = rg.RegressionGame(X, y, z, **ATTACK | {"attack_prob": 0})
    solution = game.replace(constraints=lambda t: t[0] == 2 * t[4]).solve()
    assert solution.unique
    assert solution.theta[0] == pytest.approx(
        2 / 3 * build_small_game(attack_prob=0).solve().theta[0]
    )
    X, y, z = generate_rank_deficient_data("zero")
    fixed_game = game.replace(X=X, y=y, target=z, constraints=sets.Box({4: 0}, {4: 0}))
    assert fixed_game.solve().unique


@pytest.mark.parametrize("solver", SOLVERS)
def test_duplicate_protected_columns(solver):
    X, y, z = generate_rank_deficient_data("duplicate")
    solution = rg.RegressionGame(X, y, z, **ATTACK, protected=[0, 4]).solve(solver)
    deduplicated_theta = build_small_game(protected=0).solve().theta
    assert not solution.unique
    assert_allclose(
        solution.theta,
        [deduplicated_theta[0] / 2, *deduplicated_theta[1:], deduplicated_theta[0] / 2],
        rtol=1e-9,
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "keywords", [{"attack_prob": 0}, {"protected": range(4)}, {"target": sample_data()[1]}], ids=str
)
def test_no_attack_is_least_squares(keywords, solver):
    X, y, z = sample_data()
    solution = rg.RegressionGame(X, y, **{"target": z} | ATTACK | keywords).solve(solver)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(40)]), y)[0]
    assert_allclose([*solution.theta, solution.intercept], expected, rtol=1e-10)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (sets.Monotone(), None),
        (sets.Simplex(2), 2),
        (sets.Ball(0.1, 1), 0.1),
        (sets.Ball(0.1), 0.1),
        (sets.Ball(0.1, 3), 0.1),
        (sets.Ball(0, center=3), 3),
        (sets.Ellipsoid([[100]]), 0.1),
        (sets.Box(upper=-1), -1),
        (lambda t: cp.exp(t) <= 1, 0),
    ],
)
def test_one_feature(constraints, expected, solver):
    game = build_small_game(features=1)
    expected = game.solve().theta[0] if expected is None else expected
    solution = game.replace(constraints=constraints).solve(solver)
    assert_allclose(solution.theta, [expected], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    "constraints", [None, sets.Ball(1), sets.Simplex(), lambda t: cp.norm1(t) <= 1]
)
@pytest.mark.parametrize("row_count", [1, 40])
def test_constant_response(row_count, constraints):
    X = sample_data(row_count)[0]
    game = rg.RegressionGame(X, np.full(row_count, 7.0), 9, **ATTACK, constraints=constraints)
    solution = game.solve()
    if isinstance(constraints, sets.Simplex):
        expected, _ = TextbookGame(X, np.full(row_count, 7.0), 9, **ATTACK).solve(
            constraints.constraints
        )
        assert compute_relative_distance(solution.theta, expected.theta) < 1e-5
    else:
        assert_allclose([*solution.theta, solution.intercept], [0, 0, 0, 0, 7], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("noise", [0, 0.1])
def test_monotone_constraint_on_decreasing_levels(noise, seed):
    rng, X = np.random.default_rng(seed), np.eye(4)[np.arange(40) % 4]
    y = X @ -np.sort(3 * rng.standard_normal(4)) + noise * rng.standard_normal(40)
    game = rg.RegressionGame(X, y, y + 1, **ATTACK, constraints=sets.Monotone())
    for problem in game, rg.RobustRegression(X, y, Columnwise(0.5), sets.Monotone()):
        assert_allclose(problem.solve().theta, 0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_duplicate_columns_with_zero_sum(seed):
    x, zero_sum = np.random.default_rng(seed).standard_normal(20), lambda t: cp.sum(t) == 0
    X = np.column_stack([x, x])
    assert_allclose(rg.RobustRegression(X, x, Columnwise(1), zero_sum).solve().theta, 0, atol=1e-9)
    unpenalized = rg.RegressionGame(
        X, x, 0, **ATTACK | {"attack_prob": 0}, constraints=zero_sum
    ).solve()
    assert not unpenalized.unique
    assert unpenalized.value == pytest.approx(20 * x.var())


def test_nonunique_at_threshold_radius():
    at_threshold, above_threshold = (
        rg.RobustRegression([[1]], [2], Frobenius(radius), fit_intercept=False).solve()
        for radius in (1, 1.001)
    )
    assert (at_threshold.unique, above_threshold.unique) == (False, True)
    assert at_threshold.value == pytest.approx(4)


@pytest.mark.slow
@pytest.mark.parametrize("feature_count", [2500, 5200])
def test_wide_constrained_with_protected_column(feature_count):
    X, y, z = sample_data(30, feature_count)
    game = rg.RegressionGame(
        X, y, z, **ATTACK | {"attack_cost": 0.01}, constraints=sets.NonNegative(), protected=0
    )
    solution = game.solve()
    w = solution.theta * (np.arange(feature_count) > 0)
    residual_correlations = X.T @ (y - solution.predict(X))
    gradient = 2 * game.quartic_weight * (w @ w) * w - residual_correlations
    assert abs(np.minimum(solution.theta, gradient)).max() < 1e-9 * abs(residual_correlations).max()


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("seed", range(12))
def test_nonunique_exact_fit_of_two_levels(seed, radius):
    X = np.eye(2)[[0, 1, 0, 1]]
    y = X @ np.random.default_rng(seed).standard_normal(2)
    solution = rg.RobustRegression(X, y, Columnwise(radius)).solve()
    assert not solution.unique
    assert solution.value == pytest.approx((radius * (y[0] - y[1])) ** 2)


@pytest.mark.parametrize("design", ["mixed units", "one-hot"])
def test_held_columns_need_no_conic_check(design):
    X, y, _ = sample_data(60, 6)
    if design == "one-hot":
        X = np.column_stack([X, np.eye(3)[np.arange(60) % 3]])
        y = y + np.arange(60) % 3
    else:
        X = X * np.geomspace(1e-9, 10, 6)
    loss = LeastSquares.from_summary(rg.Summary.from_arrays(X, y, 0))
    declaration = Declaration(loss.size, lambda t: [], lambda t: 0.3 * cp.norm1(t))
    problem = ConvexProblem(NormObjective(loss, 0.0, 1, 2), declaration)
    expected = reference.solve_robust(reference.Moments(X, y), "Columnwise", 0.3)
    result = minimize_problem(problem)
    for distance in 0, 1e-8, 1e-3:
        theta = result.theta * (1 + distance)
        with np.errstate(all="ignore"):
            bound = bound_structured_error(problem.objective, problem.structure, theta, np.zeros(0))
        error = compute_relative_distance(theta, expected)
        assert error <= bound.error <= 1e-9 + 1e4 * distance


def test_tied_columns_are_not_taken_for_held():
    X, y, _ = sample_data()
    assert not rg.RobustRegression(X[:, [0, 1, 2, 3, 0]], y, Columnwise(0.1)).solve().unique


@pytest.mark.parametrize("seed", range(4))
def test_auxiliary_variable_along_weak_direction(seed):
    """The force on max's epigraph variable is far below the terms, but moves θ by percents."""
    X, y, _ = sample_data(30, 6, seed)
    X[:, 0] = X[:, 1] + 1e-8 * X[:, 0]
    moments = reference.Moments(X, y)
    limit = 0.99 * reference.solve_equilibrium(moments, 0).max()
    shape = reference.ReferenceSet(np.zeros(6), np.eye(6), np.full(6, limit))
    game = rg.RegressionGame(X, y, y, **ATTACK, constraints=lambda t: cp.max(t) <= limit)
    solution, expected = game.solve(), reference.solve_equilibrium(moments, 0, shape)
    assert compute_relative_distance(solution.theta, expected) <= 10 * solution.error
