"""Declared games on data whose columns are nearly dependent."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import robustgames as rg
from tests.regression import reference

# Multiples of 1/64 stay exact when an offset is added.
CENTERED = np.round(64 * np.random.default_rng(0).standard_normal((30, 3))) / 64
RESPONSE = CENTERED @ [1, -2, 0.5] + np.random.default_rng(1).standard_normal(30)
LOSSES = {
    "squared": cp.sum_squares,
    "Huber": lambda r: cp.sum(cp.huber(r)),
    "norm": cp.norm,
    "absolute": cp.norm1,
    "logistic": lambda r: cp.sum(cp.logistic(r) + cp.logistic(-r)),
}


def declare_learners(X, loss=cp.sum_squares, constraints=lambda theta, intercept: []):
    thetas = [cp.Variable(X.shape[1], name=f"theta{i}") for i in range(2)]
    players = []
    for i, theta in enumerate(thetas):
        intercept = cp.Variable(name=f"intercept{i}")
        cost = loss(RESPONSE[: len(X)] - X @ theta - intercept)
        cost += 0.1 * cp.sum_squares(theta - thetas[1 - i] / 2)
        players.append(
            rg.Player([theta, intercept], cp.Minimize(cost), constraints(theta, intercept))
        )
    return rg.Game(players)


def assert_offsets_move_only_intercept(X, offsets, **keywords):
    expected = declare_learners(X, **keywords).solve().strategies
    equilibrium = declare_learners(X + offsets, **keywords).solve()
    theta, tolerance = equilibrium.strategies["theta0"], 10 * equilibrium.error + 1e-11
    assert_allclose(theta, expected["theta0"], atol=tolerance)
    intercept = expected["intercept0"] - offsets @ expected["theta0"]
    assert_allclose(equilibrium.strategies["intercept0"], intercept, rtol=tolerance)


@pytest.mark.parametrize("offset", [2000, pytest.param(1e5, marks=pytest.mark.slow), 1e9])
@pytest.mark.parametrize("name", LOSSES)
def test_column_offsets(name, offset):
    assert_offsets_move_only_intercept(CENTERED, offset * np.array([1, 3, 0]), loss=LOSSES[name])


@pytest.mark.parametrize(
    "constraints",
    [
        lambda theta, intercept: [theta >= -1],
        lambda theta, intercept: [cp.sum(theta) == 1, intercept + theta[0] <= 1e12],
        lambda theta, intercept: [intercept <= 1e12, intercept >= -1e12],
    ],
    ids=["bounds", "rows", "bounded intercept"],
)
def test_column_offsets_with_constraints(constraints):
    assert_offsets_move_only_intercept(CENTERED, np.array([1e6, 0, 3e6]), constraints=constraints)


def test_column_offsets_of_wide_data():
    assert_offsets_move_only_intercept(CENTERED.T[:, :8], np.full(8, 1e6))


@pytest.mark.parametrize("name", ["polynomial", "nearly equal"])
def test_nearly_dependent_columns_match_high_precision(name):
    years, (a, b, c) = np.arange(1990.0, 2020), CENTERED.T
    columns = [years, years**2, years**3] if name == "polynomial" else [a, b, a + b + 2.0**-24 * c]
    X, theta, intercept = np.column_stack(columns), cp.Variable(3), cp.Variable()
    cost = cp.sum_squares(RESPONSE - X @ theta - intercept)
    equilibrium = rg.Game([rg.Player([theta, intercept], cp.Minimize(cost))]).solve()
    expected = reference.solve_equilibrium(reference.Moments(X, RESPONSE), 0)
    assert_allclose(equilibrium.strategies[theta], expected, rtol=10 * equilibrium.error)


def test_initial_strategies_and_best_response_use_declared_variables():
    game = declare_learners(CENTERED + 1e5)
    equilibrium = game.solve()
    restarted = game.solve(initial_strategies=equilibrium.strategies)
    assert_allclose(restarted.strategies["theta0"], equilibrium.strategies["theta0"], rtol=1e-9)
    assert_allclose(game.regret(equilibrium), 0, atol=1e-7)


def test_offset_beyond_float_precision_names_cause():
    with pytest.raises(rg.AccuracyError, match="Center the columns"):
        declare_learners(CENTERED + 1e13).solve()
