"""Sweeps of the CVXPY Parameters in a game's constraints and penalty."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest

import robustgames as rg
from tests.regression.textbook import build_small_game, sample_data

X = sample_data()[0]
VALUES = [0.9, 0.05, *np.linspace(0.1, 0.6, 12), 0.05]
# Each maps a Parameter, or a number in its place, to keywords of the game.
FAMILIES = {
    "nested": lambda p: {"constraints": lambda t: cp.square(cp.norm1(t)) <= p},
    "nested_penalty": lambda p: {"penalty": lambda t: 10 * p * cp.square(cp.norm1(t))},
    "l1_ball": lambda p: {"constraints": lambda t: cp.norm1(t) <= p},
    "l2_ball": lambda p: {"constraints": lambda t: cp.norm(t) <= p},
    "squared_norm": lambda p: {"constraints": lambda t: cp.sum_squares(t) <= p},
    "box": lambda p: {"constraints": lambda t: [cp.abs(t) <= p, t[1] >= -p / 9]},
    "equality": lambda p: {"constraints": lambda t: [cp.sum(t) == p, t >= 0]},
    "coefficient": lambda p: {"constraints": lambda t: p * t[0] + t[2] <= 0.1},
    "not_dpp": lambda p: {"constraints": lambda t: p * p * t[0] + t[2] <= p**3},
    "lasso": lambda p: {"penalty": lambda t: 90 * p * cp.norm1(t)},
    "named_lasso": lambda p: {
        "penalty": lambda t: 90 * p * cp.norm1(t),
        "constraints": rg.sets.Box(0),
    },
    "intercept": lambda p: {"constraints": lambda t, intercept: X @ t + intercept <= 3 + p},
    "matrix_cost": lambda p: {"constraints": lambda t: t <= p / 2, "attack_cost": 3 + np.eye(4)},
    "total_variation": lambda p: {"constraints": lambda t: cp.tv(t) <= p},
    "group_lasso": lambda p: {"penalty": lambda t: 60 * p * (cp.norm(t[:2]) + cp.norm(t[2:]))},
    "elastic_net": lambda p: {"penalty": lambda t: p * (cp.sum_squares(t) + 50 * cp.norm1(t) + 1)},
    "exponential": lambda p: {"constraints": lambda t: cp.log_sum_exp(t / p) <= 1.5},
    "kinked": lambda p: {"constraints": lambda t: cp.tv(t) <= cp.minimum(p, 0.5)},
    "huber": lambda p: {"penalty": lambda t: 50 * cp.sum(cp.huber(t, p))},
}
QUICK = ["l1_ball", "l2_ball", "squared_norm", "box", "equality", "coefficient", "lasso"]


def assert_same_solution(actual, expected):
    np.testing.assert_allclose(actual.theta, expected.theta, atol=1e-8)
    assert actual.intercept == pytest.approx(expected.intercept)
    assert actual.value == pytest.approx(expected.value, rel=1e-8)
    for dual, expected_dual in zip(actual.duals, expected.duals, strict=True):
        np.testing.assert_allclose(dual, expected_dual, atol=1e-5)


def build_ball_game(parameter, **keywords):
    return build_small_game(constraints=lambda theta: cp.norm1(theta) <= parameter, **keywords)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FAMILIES],
)
def test_matches_constants(name):
    parameter = cp.Parameter(nonneg=True, name="p")
    sweep = build_small_game(**FAMILIES[name](parameter)).sweep(p=VALUES)
    assert parameter.value is None
    for value, solution in zip(VALUES, sweep, strict=True):
        assert_same_solution(solution, build_small_game(**FAMILIES[name](value)).solve())


@pytest.mark.parametrize("name", ["l1_ball", "l2_ball", "lasso", "total_variation", "group_lasso"])
@pytest.mark.slow
def test_zero_and_wide_range(name):
    values = [0, 1e-7, 1e-3, 0.1, 0.2, 0.3, 1e3, 1e9]
    sweep = build_small_game(**FAMILIES[name](cp.Parameter(nonneg=True, name="p"))).sweep(p=values)
    for value, solution in zip(values, sweep, strict=True):
        expected = build_small_game(**FAMILIES[name](value)).solve().theta
        np.testing.assert_allclose(solution.theta, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", ["l1_ball", "l2_ball", "box", "equality", "lasso", "intercept"])
def test_batched_newton_is_accepted(name):
    values = np.linspace(0.1, 0.6, 40)
    sweep = build_small_game(**FAMILIES[name](cp.Parameter(nonneg=True, name="p"))).sweep(p=values)
    assert sum(solution.method == "Newton" for solution in sweep) >= 20
    for value, solution in zip(values[::7], sweep[::7], strict=True):
        assert_same_solution(solution, build_small_game(**FAMILIES[name](value)).solve())


def test_grid_with_keywords_and_vector_parameter():
    upper, total = cp.Parameter(4, name="upper"), cp.Parameter(name="total", value=0.2)
    fixed = cp.Parameter(name="fixed", value=-0.1)

    def build_constraints(upper, total):
        return lambda theta: [theta <= upper, cp.sum(theta) == total, theta[1] >= fixed]

    game = build_small_game(constraints=build_constraints(upper, total))
    sweep = game.sweep(upper=[[1, 1, 1, 0], np.full(4, 0.2)], attack_cost=[1, 9], total=[0, 0.45])
    assert (upper.value, total.value, len(sweep)) == (None, 0.2, 8)
    for setting, solution in zip(sweep.settings, sweep, strict=True):
        constraints = build_constraints(np.array(setting["upper"]), setting["total"])
        expected = game.replace(constraints=constraints, attack_cost=setting["attack_cost"])
        assert_same_solution(solution, expected.solve())


def test_parameter_of_swept_penalty():
    weight = cp.Parameter(nonneg=True, name="weight")
    sweep = build_small_game().sweep(
        penalty=[None, lambda t: weight * cp.norm1(t)], weight=[0, 1e4]
    )
    assert [solution.theta.any() for solution in sweep] == [True, True, True, False]


@pytest.mark.parametrize("atom", [cp.norm1, cp.tv])
@pytest.mark.slow
def test_function_is_called_once(atom):
    radius, calls = cp.Parameter(name="radius"), []
    game = build_small_game(constraints=lambda t: calls.append(t) or atom(t) <= radius)
    game.sweep(radius=VALUES)
    assert len(calls) <= 2  # Once to check the names, and once to solve.


@pytest.mark.parametrize(
    ("name", "expected"), [("total_variation", 0), ("nested", 3), ("nested_penalty", 3)]
)
@pytest.mark.slow
def test_compilation_count(name, expected, monkeypatch):
    """Two runs of the compiler give the data for all values, and a third checks them."""
    calls, compile_problem = [], cp.Problem.get_problem_data

    def count_call(*arguments, **keywords):
        calls.append(None)
        return compile_problem(*arguments, **keywords)

    monkeypatch.setattr(cp.Problem, "get_problem_data", count_call)
    build_small_game(**FAMILIES[name](cp.Parameter(nonneg=True, name="p"))).sweep(p=VALUES)
    assert len(calls) == expected


@pytest.mark.slow
def test_vector_parameter_in_cone_program():
    center, values = cp.Parameter(4, name="center"), np.random.default_rng(0).normal(size=(8, 4))
    sweep = build_small_game(penalty=lambda t: 20 * cp.norm1(t - center) ** 2).sweep(center=values)
    for value, solution in zip(values, sweep, strict=True):
        expected = build_small_game(
            penalty=lambda t, value=value: 20 * cp.norm1(t - value) ** 2
        ).solve()
        assert_same_solution(solution, expected)


def test_threads_share_game():
    radius = cp.Parameter(name="radius", value=7.0)
    game, grids = build_ball_game(radius), [np.linspace(0.01, 0.1, 20) * i for i in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        sweeps = list(pool.map(lambda grid: game.sweep(radius=grid), grids))
    np.testing.assert_allclose([[abs(s.theta).sum() for s in each] for each in sweeps], grids)
    assert radius.value == 7


def test_export():
    sweep = build_ball_game(cp.Parameter(name="radius")).sweep(radius=[0.1, 0.2])
    frame = pickle.loads(pickle.dumps(sweep)).to_frame(duals=True)
    assert frame["radius"].tolist() == [0.1, 0.2]
    assert frame["dual[0]"].tolist() == [each.duals[0] for each in sweep]


@pytest.mark.parametrize(
    ("name", "axes", "message"),
    [
        ("radius", {"radus": [1]}, "cannot vary radus.*radius"),
        ("radius", {"radius": [1, -1]}, "radius=-1.*nonnegative"),
        ("radius", {"radius": [[1, 2]]}, "radius=.1, 2."),
        ("radius", {"radius": [np.nan]}, "radius"),
        ("radius", {"radius": 1}, "list of values"),
        ("radius", {"attack_prob": [0.5]}, "radius has no value"),
        ("attack_cost", {"attack_cost": [1]}, "Rename the Parameter"),
    ],
)
def test_invalid_axes(name, axes, message):
    with pytest.raises(rg.InputError, match=message):
        build_ball_game(cp.Parameter(nonneg=True, name=name)).sweep(**axes)


def test_duplicate_names():
    game = build_ball_game(cp.Parameter(name="p") + cp.Parameter(name="p"))
    with pytest.raises(rg.InputError, match="2 different Parameters"):
        game.sweep(p=[1])


def test_parameter_in_bounds_attribute():
    limit = cp.Variable(bounds=[0, cp.Parameter(name="p", value=1.0)])
    with pytest.raises(rg.InputError, match="bounds attribute"):
        build_ball_game(limit).sweep(p=[0.1])


def test_infeasible_value():
    with pytest.raises(rg.InfeasibleError):
        build_ball_game(cp.Parameter(name="radius")).sweep(radius=[0.3, 0.2, 0.1, -0.1])
