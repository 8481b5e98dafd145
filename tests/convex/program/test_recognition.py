"""These tests pin the class names of CVXPY's atoms, and hold each structure equal to its source."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from robustgames.convex.program.recognition import recognize_composite
from tests.regression.textbook import build_small_game, compute_relative_distance

A = np.array([[1.0, 2, 0, -1], [0, -1, 1, 0], [1, 0, 0, 0]])
VECTOR = np.array([0.1, 0.05, -0.2, 0.3])

STRUCTURES = [
    lambda t: [t >= 0, t <= VECTOR + 0.3],
    lambda t: [-t[1:] <= 0.1, t[[3, 0]] + 0.1 <= 0.2, t[2] == 0.3],
    lambda t: [t[VECTOR > 0] <= 0.05, t[[0, 0]] <= np.array([0.02, 0.01])],
    lambda t: [t[0] <= VECTOR],
    lambda t: [2 * t / 3 >= -0.1, cp.multiply(VECTOR, t) <= 0.02],
    lambda t: [A @ t <= 0.2, t @ A.T >= -0.3, VECTOR @ t == 0.01, cp.sum(t[:3]) <= 0.1],
    lambda t: [scipy.sparse.csr_array(A) @ (t - VECTOR)[::-1] <= 0.1],
    lambda t: [t - cp.sum(t) / 4 <= 0.1, (A @ t)[1:] * 2 + t[:2] >= 0],
    lambda t: [cp.diff(t) >= 0],
    lambda t: [cp.abs(t - VECTOR) <= 0.1],
    lambda t: [cp.abs(t[0]) <= 0.1, cp.norm_inf(VECTOR[1:] - t[1:]) <= 0.1],
    lambda t: [cp.norm1(t[1:] - VECTOR[1:]) <= 0.2, cp.norm(t) <= 0.4],
    lambda t: [cp.sum(cp.abs(t)) <= 0.3],
    lambda t: [cp.sum_squares(t) <= cp.Parameter(value=0.3) ** 2],
    lambda t: [cp.norm(A @ t - 0.1) <= 0.2],
]
COMPOSITES = [
    lambda t: [cp.norm(t) <= t[0] + 0.2],
    lambda t: [cp.norm1(2 * t) <= 0.3],
    lambda t: [t >= -0.01, cp.norm1(t[[0, 0, 1]]) <= 0.3, t[3] == 0.1],
    lambda t: [cp.quad_over_lin(t, 2) <= 0.1, cp.tv(t) <= 0.4, cp.norm(t[1:]) <= 0.3],
    lambda t: [cp.norm(t, 3) <= 0.3],
    lambda t: [cp.quad_form(t - VECTOR, A.T @ A) <= 0.1],
    lambda t: [cp.sqrt(1 + t[1]) >= 1.2],
]
UNRECOGNIZED = [
    lambda t: [cp.norm(t) <= VECTOR + 0.5],
    lambda t: [cp.abs(t[0]) <= VECTOR + 0.3],
    lambda t: [t <= cp.Variable(bounds=[0, 0.1])],
    lambda t: [cp.reshape(t, (2, 2), order="C") <= 0.1],
    lambda t: [cp.abs(t + 1j) <= 1.02],
    lambda t: [cp.Constant(0) <= 1, t <= 0.1],
    lambda t: [cp.exp(cp.norm(t)) <= 1.3],
    lambda t: [cp.sum(cp.max(build_square(t), axis=0)) <= 0.1],
    lambda t: [cp.tv(t) + cp.Variable(nonneg=True) <= 0.3],
]
SUMS = [
    lambda t: cp.tv(t) + 2 * cp.norm1(A @ t - 1) / 3 - VECTOR @ t + 5,
    lambda t: cp.tv(cp.reshape(cp.hstack([t, 1, -t]), (3, 3), order="C")),
    lambda t: np.array([1, 2]) @ cp.norm(build_square(t), axis=0) + cp.norm(t[:3]),
    lambda t: cp.norm(build_square(t).T, axis=1)[1] + cp.norm(build_square(t), "fro"),
    lambda t: cp.sum(cp.multiply(np.array([1, 3]), cp.norm1(build_square(t - 1), axis=1))),
    lambda t: cp.sum(cp.multiply(np.array([[1], [3]]), cp.abs(build_square(t) - VECTOR[:2]))),
    lambda t: cp.sum(cp.sum(cp.exp(build_square(t)), axis=0) / np.array([2, 5])),
    lambda t: cp.sum(cp.hstack([cp.norm(t[:1]), cp.norm(t[1:]), t[0]])),
    lambda t: cp.sum(cp.abs(t[0]) + cp.square(t)),
    lambda t: cp.sum(cp.scalene(t, 1, 3) + cp.maximum(t[0], VECTOR) - cp.minimum(t, 2 * t)),
    lambda t: cp.cvar(A @ t, 0.5) + 2 * cp.max(t) - 3 * cp.min(t) + cp.norm_inf(A @ t + 1),
    lambda t: cp.norm(t - 2, 3) - cp.pnorm(2 + t, 0.5) - 2 * cp.harmonic_mean(2 + t),
    lambda t: cp.quad_form(t + 1, A.T @ A) / 3 - cp.geo_mean(2 + t, [1, 2, 3, 4]),
    lambda t: cp.norm1(A[:, :2] @ build_square(t) - 1) + cp.norm(build_square(t) @ A[1:], "fro"),
    lambda t: cp.norm(VECTOR[:2] @ build_square(t)) + 2 * cp.norm(build_square(t) @ VECTOR[2:]),
    lambda t: -cp.sum(cp.log_normcdf(t)),
    lambda t: cp.sum_largest(t, 2) - cp.sum_smallest(t, 3),
    lambda t: 2 * cp.log_sum_exp(A @ t) + cp.sum(cp.logistic(t) + cp.huber(t, 0.2)),
    lambda t: -cp.sum(cp.log(2 + t) + cp.log1p(t / 2) + cp.entr(2 - t) + cp.sqrt(2 + t)),
    lambda t: cp.sum(cp.abs(t) ** 1.5 + cp.pos(t) ** 3 + t**4 + (2 + t) ** 3 + cp.inv_pos(2 + t)),
    lambda t: cp.sum_squares(cp.pos(A @ t)) + cp.quad_over_lin(t, 3),
    lambda t: cp.norm1(scipy.sparse.csr_array(A) @ t) + cp.norm(cp.vstack([t, VECTOR]), "fro"),
]


def build_square(t):
    return cp.reshape(t, (2, 2), order="C")


@pytest.mark.parametrize("function", SUMS)
@given(point=arrays(float, 4, elements=st.floats(-1, 1)))
@settings(max_examples=10)
def test_sum_equals_expression(function, point):
    theta = cp.Variable(4, value=point)
    expression = function(theta)
    composite = recognize_composite(theta, [expression <= 1], expression)
    assert composite.penalty.compute_value(point) == pytest.approx(expression.value, abs=1e-13)
    assert composite.limits[0].compute_value(point) == pytest.approx(
        expression.value - 1, abs=1e-13
    )


@pytest.mark.parametrize("function", STRUCTURES + COMPOSITES + UNRECOGNIZED)
def test_structure_matches_compiler(function):
    theta, game = cp.Variable(4), build_small_game(constraints=function)
    composite = recognize_composite(theta, function(theta), None)
    assert (composite is None) == (function in UNRECOGNIZED)
    assert bool(composite and composite.functions) == (function in COMPOSITES)
    solution, expected = game.solve(), game.solve("CLARABEL")
    assert compute_relative_distance(solution.theta, expected.theta) < 1e-9
    for dual, expected_dual in zip(solution.duals, expected.duals, strict=True):
        assert_allclose(dual, expected_dual, rtol=1e-6, atol=1e-7, strict=np.ndim(dual) > 0)


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        (lambda t: 3 * cp.norm1(t), [3, 3, 3, 3]),
        (lambda t: abs(VECTOR) @ cp.abs(t), abs(VECTOR)),
        (lambda t: cp.norm1(2 * t[1:]) + cp.sum(cp.abs(t[:2])) * 5, [5, 7, 2, 2]),
        (lambda t: cp.norm1(t - 1), None),
        (lambda t: cp.norm1(t) + cp.norm(t), None),
        (lambda t: cp.sum(t), None),
    ],
)
def test_l1_penalty(penalty, expected):
    theta = cp.Variable(4)
    weights = recognize_composite(theta, [], penalty(theta)).structure.l1_weights
    assert_array_equal(weights, expected)
