"""The solver for sums of norms and smooth terms, alone, and the check of its candidates."""

from decimal import Decimal

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import robustgames as rg
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers import composite_sqp
from robustgames.convex.solvers.acceptance import check_structured_candidate
from robustgames.convex.solvers.candidate import SolveOptions
from robustgames.convex.solvers.dispatch import minimize_problem
from tests.convex.solvers.test_solvers import plant_fault
from tests.regression import reference
from tests.regression.textbook import build_small_game, compute_relative_distance, sample_data

ROWS = np.random.default_rng(1).standard_normal((9, 6))
# Each is zero at the origin, and grows with θ.
FUNCTIONS = {
    "total variation": cp.tv,
    "group lasso": lambda t: cp.norm(t[:2]) + cp.norm(t[2:5]) + 3 * cp.norm(t[5:]),
    "overlapping groups": lambda t: cp.norm(t[:4]) + cp.norm(t[2:]) + cp.norm1(t) / 2,
    "CVaR": lambda t: cp.cvar(np.vstack([ROWS, -ROWS]) @ t, 0.8),
    "maximum": lambda t: cp.norm_inf(ROWS @ t),
    "hinge": lambda t: cp.sum(cp.pos(ROWS @ t - 0.1)),
    "Huber": lambda t: cp.sum(cp.huber(ROWS @ t, 0.05)),
    "log_sum_exp": lambda t: cp.log_sum_exp(cp.hstack([4 * t, -4 * t])) - np.log(2 * t.size),
    "elastic net": lambda t: cp.sum_squares(t) + cp.norm1(t),
    "3-norm": lambda t: cp.norm(t, 3),
    "quadratic form": lambda t: cp.quad_form(t, ROWS.T @ ROWS),
    "geometric mean": lambda t: 1 - cp.geo_mean(cp.hstack([1 + t / 3, 1 - t / 3]), approx=False),
    "barrier": lambda t: -cp.sum(cp.log(1 + t / 3) + cp.log(1 - t / 3)),
}


def build_problem(X, y, constraints, penalty=None, powers=(2, 4), weight=9.0):
    loss = LeastSquares.from_summary(rg.Summary.from_arrays(X, y, 0))
    declaration = Declaration(loss.size, constraints, penalty)
    return ConvexProblem(NormObjective(loss, weight, *powers), declaration)


def solve_alone(problem, start=None):
    return minimize_problem(problem, start=start, solvers=[composite_sqp])


def build_norm_case(scales):
    """Return a problem with ‖Dθ‖₁ ≤ r on columns of these sizes, and its 150-digit solution."""
    X, y, _ = sample_data(30, 4)
    X, D, eye = X * scales, np.diff(np.eye(4), axis=0), np.eye(3)
    moments = reference.Moments(X, y)
    radius = 0.3 * abs(D @ reference.solve_equilibrium(moments, 9)).sum()
    A = np.block([[D, -eye], [-D, -eye], [np.zeros(4), np.ones(3)]])
    interior = np.append(np.zeros(4), np.full(3, radius / 6))
    shape = reference.ReferenceSet(interior, A, np.append(np.zeros(6), radius))
    expected = reference.solve_equilibrium(moments, 9, shape)
    return build_problem(X, y, lambda t: [cp.tv(t) <= radius]), expected


def build_exponential_case(scales):
    X, y, _ = sample_data(30, 4)
    X, rate = X * scales, Decimal(3)
    barrier = reference.build_separable_barrier(
        lambda v: [(rate * v).exp() * rate**k for k in range(3)], 3
    )
    shape = reference.ReferenceSet(np.full(4, -1.0), barriers=[barrier])
    expected = reference.solve_equilibrium(reference.Moments(X, y), 9, shape)
    return build_problem(X, y, lambda t: [cp.sum(cp.exp(3 * t)) <= 3]), expected


@pytest.mark.parametrize("scales", [1, [1e-3, 1, 10, 100], [1e3, 1e3, 1e-6, 1]])
@pytest.mark.parametrize("build_case", [build_norm_case, build_exponential_case])
def test_matches_high_precision(build_case, scales):
    problem, expected = build_case(np.array(scales))
    result = solve_alone(problem)
    assert compute_relative_distance(result.theta, expected) <= result.error + 1e-14 <= 1e-9


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    "form",
    ["limit", *(pytest.param(f, marks=pytest.mark.slow) for f in ["bounds", "penalty", "norm"])],
)
def test_matches_conic_solver(name, form):
    (X, y, _), function = sample_data(40, 6), FUNCTIONS[name]
    free = minimize_problem(build_problem(X, y, lambda t: [])).theta
    value = function(cp.Constant(free)).value

    def declare_constraints(t):
        limit = [function(t) <= 0.3 * value] * (form != "penalty")
        return [t >= -0.1, *limit, cp.sum(t) <= 0.1] if form == "bounds" else limit

    penalty = (lambda t: 10 / value * function(t)) if form == "penalty" else None
    objective = {"powers": (1, 1), "weight": 0.5} if form == "norm" else {}
    problem = build_problem(X, y, declare_constraints, penalty, **objective)
    result, expected = solve_alone(problem), minimize_problem(problem, SolveOptions("CLARABEL"))
    assert compute_relative_distance(result.theta, expected.theta) < 1e-9
    assert result.error < 1e-9
    for dual, expected_dual in zip(result.duals, expected.duals, strict=True):
        assert_allclose(dual, expected_dual, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("has_bounds", [False, True])
@pytest.mark.parametrize("name", ["total variation", "group lasso", "steepest steps"])
def test_sparse_terms_on_many_features(name, has_bounds):
    X, y, _ = sample_data(400, 160)

    def declare_constraints(t):
        groups = cp.sum(cp.norm(cp.reshape(t, (40, 4), order="C"), axis=1))
        functions = {"group lasso": groups, "steepest steps": cp.sum_largest(cp.diff(t), 20)}
        return [functions.get(name, cp.tv(t)) <= 3] + [t >= 0] * has_bounds

    problem = build_problem(X, y, declare_constraints)
    result, expected = solve_alone(problem), minimize_problem(problem, SolveOptions("CLARABEL"))
    assert compute_relative_distance(result.theta, expected.theta) < 1e-9
    assert result.error < 1e-9


def test_tiny_columns_at_kinks_do_not_weaken_check():
    X, y, _ = sample_data(40, 6)
    X, y = X * [1e-3, 1e-3, 1, 1, 1, 1e3], y + X[:, 5] * 1e3
    declared = (lambda t: [FUNCTIONS["group lasso"](t) <= 1]), cp.norm1
    problem = build_problem(X, y, *declared, powers=(1, 2), weight=0.0)
    result, expected = solve_alone(problem), minimize_problem(problem, SolveOptions("CLARABEL"))
    assert compute_relative_distance(result.theta, expected.theta) <= result.error + 1e-13 <= 1e-9


def test_warm_start_alone(monkeypatch):
    problem, expected = build_norm_case(1)
    nearby = ConvexProblem(NormObjective(problem.objective.loss, 10.0), problem.declaration)
    start = solve_alone(nearby)
    monkeypatch.setattr(composite_sqp, "MAX_ITERATIONS", 0)
    assert compute_relative_distance(solve_alone(problem, start).theta, expected) < 1e-10


def test_unselected_groups_are_exactly_zero():
    solution = build_small_game(
        features=6, penalty=lambda t: 40 * FUNCTIONS["group lasso"](t)
    ).solve()
    assert solution.method == "SQP"
    assert 0 < np.count_nonzero(solution.theta) < 6


def test_solution_of_zero():
    solution = build_small_game(features=6, penalty=lambda t: 1e4 * cp.norm(t)).solve()
    assert (solution.method, solution.theta.any()) == ("SQP", False)


def test_start_at_kink_of_smooth_norm():
    X, _, _ = sample_data()
    problem = build_problem(X, -X.sum(axis=1), lambda t: [cp.norm(t, 3) <= 1, t >= 0])
    assert not minimize_problem(problem).theta.any()


def test_inactive_limit_changes_nothing():
    game = build_small_game(features=6)
    solution = game.replace(constraints=lambda t: FUNCTIONS["CVaR"](t) <= 100).solve()
    assert (solution.method, solution.duals) == ("SQP", [0.0])
    assert_allclose(solution.theta, game.solve().theta, rtol=1e-10)


@pytest.mark.parametrize("function", [cp.tv, lambda t: cp.sum(cp.exp(t)), cp.max])
def test_infeasible_limit(function):
    with pytest.raises(rg.InfeasibleError):
        build_small_game(constraints=lambda t: [function(t) <= -1, t >= 0]).solve()


@pytest.mark.parametrize("build_case", [build_norm_case, build_exponential_case])
def test_planted_fault_is_detected_and_rejected(build_case):
    problem, expected = build_case(1)
    broken = plant_fault(composite_sqp, "(values[:count],", "(values[:count] + 0.05,")
    with np.errstate(all="ignore"):
        candidate = next(broken.solve_problem(problem, None))
        assert compute_relative_distance(candidate.theta, expected) > 1e-3
        assert check_structured_candidate(problem, candidate).error > 1e-3


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("distance", [1e-11, 1e-7, 1e-3])
def test_error_covers_perturbation(name, distance):
    """No choice of the duals may hide a wrong θ."""
    (X, y, _), function, rng = sample_data(40, 6), FUNCTIONS[name], np.random.default_rng(0)
    problem = build_problem(X, y, lambda t: [function(t) <= 0.1])
    with np.errstate(all="ignore"):
        candidate = list(composite_sqp.solve_problem(problem, None))[-1]
        for factor in 0, 1, 5:
            theta = candidate.theta * (1 + distance * rng.standard_normal(6))
            duals = [factor * each for each in candidate.term_duals]
            wrong = candidate._replace(theta=theta, term_duals=duals)
            error = check_structured_candidate(problem, wrong).error
            assert error >= compute_relative_distance(theta, candidate.theta) / 2
