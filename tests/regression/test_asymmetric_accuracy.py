"""The optimality check of unequal learners, each method alone, and ill-conditioned games."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import robustgames as rg
from robustgames import sets
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.dispatch import minimize_problem
from robustgames.regression.asymmetric import newton_system
from robustgames.regression.asymmetric.block_coordinate_descent import (
    solve_block_coordinate_descent,
)
from robustgames.regression.asymmetric.newton_system import SmoothPotential
from robustgames.regression.asymmetric.optimality import measure_profile_errors
from robustgames.regression.asymmetric.projected_newton import minimize_within_bounds
from robustgames.regression.asymmetric.validation import build_declarations
from tests.regression.textbook import build_small_game
from tests.regression.unequal_reference import (
    POSITIVE_PROBS,
    SETS,
    TypeData,
    build_game,
    draw_types,
    measure_distance,
    refine_equilibrium,
)
from tests.regression.unscaled_grid import DATA_NAMES, list_cases, sample_unscaled_data

UNSCALED_CASES = [case for case in list_cases() if case.kind == "game"][::17]


def assert_zero_regret(game):
    equilibrium = game.solve()
    assert (abs(game.regret(equilibrium)) <= 1e-9 * game.costs(equilibrium)).all()


def assert_errors_covered(types):
    equilibrium = build_game(types).solve()
    roots = refine_equilibrium(types, equilibrium)
    for data, solution, expected in zip(types, equilibrium, roots, strict=True):
        change = solution.theta - expected
        assert np.linalg.norm(change) <= solution.error * np.linalg.norm(expected)
        predictions = (data.X - data.X.mean(axis=0)) @ change
        assert np.linalg.norm(predictions) <= 2 * solution.error * np.linalg.norm(data.y)


def solve_declared(game):
    """Return each type's θ from the general solver, which knows nothing of the potential."""
    strategies = game.to_game().solve().strategies
    firsts = np.cumsum([0, *(each.n_learners for each in game.games[:-1])])
    return np.array([strategies[f"theta_{first}"] for first in firsts])


@pytest.mark.parametrize(("count", "features"), [(3, 4), (6, 12)], ids=["direct", "cg"])
def test_projected_newton_alone(count, features):
    types = draw_types(0, count, features, SETS[:3], POSITIVE_PROBS)
    game = build_game(types, n_learners=2)
    declarations = build_declarations(game._potential.types)
    thetas = minimize_within_bounds(SmoothPotential(game._potential), declarations, {})
    assert_allclose(thetas, solve_declared(game), atol=1e-10)


def test_sweeps_alone():
    game = build_game(draw_types(1, 5, 4, probs=POSITIVE_PROBS), n_learners=2)
    smooth, declarations = (
        SmoothPotential(game._potential),
        build_declarations(game._potential.types),
    )
    results = solve_block_coordinate_descent(smooth, declarations, {}, np.zeros((5, 4)), 1e-6)
    assert_allclose([result.theta for result in results], solve_declared(game), atol=1e-8)


@pytest.mark.parametrize(
    "constraints",
    [
        *SETS,
        lambda theta: cp.log_sum_exp(theta) <= 1.7,
        lambda theta: cp.norm(theta[:3]) + cp.tv(theta[2:]) <= 0.55,
        lambda theta: cp.exp(cp.norm(theta)) <= 1.3,
    ],
)
def test_check_measures_distance_between_best_responses(constraints):
    """Each type is near its best response, but both are much farther from the equilibrium."""
    (data,) = draw_types(2, 1, 5, [constraints], POSITIVE_PROBS)
    data = data.replace_options(protected=(), attack_cost=10)
    potential = rg.AsymmetricGame([data.build_game(n_learners=1000)] * 2)._potential
    declarations, expected = build_declarations(potential.types), data.build_game(n_learners=2000)
    V = expected.solve().theta * (1 + 1e-5 * np.outer([1, -1], [1, -2, 3, -1, 2]))
    results = [
        minimize_problem(ConvexProblem(potential.build_block_objective(i, V), declarations[i]))
        for i in range(2)
    ]
    measured = measure_profile_errors(SmoothPotential(potential), declarations, results)
    offsets = [result.theta for result in results] - expected.solve().theta
    distances = np.linalg.norm(offsets, axis=1) / np.linalg.norm(expected.solve().theta)
    assert distances.min() > 1e-6
    assert (distances <= measured.errors).all()
    assert np.linalg.norm(offsets + measured.compute_correction()) <= 0.1 * np.linalg.norm(offsets)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "units"), [(1, 1), (1000, 1), (3, [1e4, 1, 1e-4]), (100, [1e3, 1e-2, 1])]
)
@pytest.mark.parametrize("type_count", [2, 5])
def test_error_covers_true_error(count, units, type_count):
    types = draw_types(count, type_count, 3, [None], POSITIVE_PROBS)
    assert_errors_covered(
        [replace(t, X=t.X * units).replace_options(n_learners=count) for t in types]
    )


@pytest.mark.slow
@pytest.mark.parametrize("data_name", DATA_NAMES)
def test_unscaled_columns(data_name):
    types = []
    for seed, (count, attack_cost) in enumerate([(2, 0.1), (30, 10), (1, 1e3)]):
        X, y, _ = sample_unscaled_data(data_name, seed)
        options = {"n_learners": count, "attack_prob": 0.5, "attack_cost": attack_cost}
        types.append(TypeData(X, y, y + 2, options | {"fit_intercept": True, "protected": ()}))
    assert_errors_covered(types)
    assert_zero_regret(build_game(types))


@pytest.mark.slow
@pytest.mark.parametrize("index", range(len(UNSCALED_CASES)), ids=map(str, UNSCALED_CASES))
def test_unscaled_columns_with_constraints(index):
    if not (case := UNSCALED_CASES[index]).is_representable:
        pytest.skip("No vector of floats has accurate predictions.")
    game = case.build_problem(case.description[0][index % 3])
    equilibrium = rg.AsymmetricGame([game.replace(n_learners=n) for n in (2, 3)]).solve()
    assert max(map(case.measure_error, equilibrium)) <= max(equilibrium.error, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("constraints", [None, sets.NonNegative()])
def test_fifty_types(constraints):
    assert_zero_regret(build_game(draw_types(5, 50, 50, [constraints])))


def test_fewer_rows_than_features():
    types = draw_types(6, 4, 8, [None], POSITIVE_PROBS)
    short = [replace(data, X=data.X[:3], y=data.y[:3], z=data.z[:3]) for data in types]
    assert_zero_regret(build_game(short, protected=()))


def test_dependent_protected_columns():
    types = [
        replace(t, X=t.X[:, [0, 0, 1, 2]]) for t in draw_types(6, 3, 3, [None], POSITIVE_PROBS)
    ]
    game = build_game(types, protected=[0, 1])
    assert_zero_regret(game)
    assert not any(solution.unique for solution in game.solve())


def test_sparse_rows():
    types = draw_types(6, 3, 4, [None], POSITIVE_PROBS)
    sparse = build_game(replace(data, X=scipy.sparse.csr_array(data.X)) for data in types).solve()
    assert_allclose([s.theta for s in sparse], [s.theta for s in build_game(types).solve()])


@pytest.mark.parametrize("changes", [{"protected": [0, 1, 2]}, {"attack_prob": 0}])
def test_no_coupling(changes):
    game = build_game(draw_types(0, 3, 3, probs=POSITIVE_PROBS), **changes)
    assert measure_distance(game.solve(), [each.solve() for each in game.games]) <= 1e-9


def test_unsolved_newton_system_raises(monkeypatch):
    monkeypatch.setattr(newton_system, "MAX_CG_ITERATIONS", 1)
    with pytest.raises(rg.AccuracyError):
        build_game(draw_types(0, 3, 21, [None], POSITIVE_PROBS)).solve()


def test_constant_response():
    types = [replace(t, y=0 * t.y + 3) for t in draw_types(8, 5, 3, [None], POSITIVE_PROBS)]
    for solution in build_game(types, fit_intercept=True).solve():
        assert_allclose([*solution.theta, solution.intercept], [0, 0, 0, 3], atol=1e-12)


def test_many_learners_on_simplex():
    games = [
        build_small_game(seed=seed, n_learners=300, attack_cost=0.1, constraints=constraints)
        for seed, constraints in enumerate([sets.Simplex(), None, None])
    ]
    assert_zero_regret(rg.AsymmetricGame(games))
