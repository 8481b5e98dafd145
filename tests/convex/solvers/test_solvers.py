"""Each solver alone, with no polish and no fallback, against the 150-digit reference."""

import inspect
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse

import robustgames as rg
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers import (
    cholesky,
    conjugate_gradient,
    dispatch,
    face_path,
    fista,
    interior_point,
    ridge_path,
    semismooth_newton,
    sqp,
    trust_region,
    warm_start,
)
from robustgames.convex.solvers.acceptance import check_structured_candidate, polish_candidate
from robustgames.convex.solvers.candidate import Candidate
from tests.regression import reference
from tests.regression.stress import SETS, describe_binding_set
from tests.regression.textbook import compute_relative_distance, sample_data

X, y, _ = sample_data(30, 4)
MOMENTS = reference.Moments(X, y)
LOSS = LeastSquares.from_summary(rg.Summary.from_arrays(X, y, 0))
OBJECTIVES = {
    "quartic": NormObjective(LOSS, 9.0),
    "Proportional": NormObjective(LOSS, 1.5, loss_power=1, penalty_power=2),
    "Frobenius": NormObjective(LOSS, 1.5, loss_power=1, penalty_power=1),
    "Columnwise": NormObjective(LOSS, 0.0, loss_power=1, penalty_power=2),
}
PROXIMAL_SETS = ["nonnegative", "box", "l1", "l2", "simplex", "monotone"]
# Each solver, the problems that it applies to, and the accuracy of its own candidate.
CASES = [
    (cholesky, ["quartic"], ["none"], 1e-12),
    (conjugate_gradient, ["quartic"], ["none", "nonnegative", "box"], 1e-9),
    (ridge_path, ["quartic", "Proportional", "Frobenius"], ["none"], 1e-12),
    (trust_region, ["quartic", "Proportional", "Frobenius"], ["l2", "ellipsoid"], 1e-10),
    (trust_region, ["Proportional", "Frobenius"], ["none"], 1e-10),
    (fista, ["quartic", "Proportional"], PROXIMAL_SETS, 1e-9),
    (fista, ["Columnwise"], ["none", "box", "l1", "l2", "simplex"], 1e-9),
    (sqp, list(OBJECTIVES), SETS[1:], 1e-8),
    (interior_point, list(OBJECTIVES), SETS, 1e-2),
]


@cache
def build_case(kind, set_name):
    """Return the problem and its exact solution."""
    named, _, shape = describe_binding_set(set_name, 0.4 * np.linalg.lstsq(X, y - y.mean())[0])
    declaration = Declaration.from_size(4) if named is None else named.bind_features(None, 4)
    if kind == "quartic":
        expected = reference.solve_equilibrium(MOMENTS, 9, shape)
    else:
        expected = reference.solve_robust(
            MOMENTS, kind, 2.25 if kind == "Proportional" else 1.5, shape
        )
    if kind == "Columnwise":
        structure = replace(declaration.known_structure, l1_weights=np.full(4, 1.5))
        declaration = replace(declaration, known_structure=structure)
    return ConvexProblem(OBJECTIVES[kind], declaration), expected


def measure_distance(theta, expected):
    """Return the relative distance, or the absolute one from a solution of zero."""
    size = np.linalg.norm(expected)
    return np.linalg.norm(theta - expected) / (size if size > 1e-20 else 1)


def measure_solver(solver, kind, set_name):
    problem, expected = build_case(kind, set_name)
    with np.errstate(all="ignore"):
        candidate = next(solver.solve_problem(problem, None), None)
    return candidate, np.inf if candidate is None else measure_distance(candidate.theta, expected)


@pytest.mark.parametrize(
    ("solver", "kind", "set_name", "tolerance"),
    [
        pytest.param(
            solver,
            kind,
            name,
            tolerance,
            id=f"{solver.__name__.rpartition('.')[2]}-{kind}-{name}",
            marks=[] if kind == "quartic" else [pytest.mark.slow],
        )
        for solver, kinds, names, tolerance in CASES
        for kind in kinds
        for name in names
    ],
)
def test_solver_alone(solver, kind, set_name, tolerance):
    candidate, error = measure_solver(solver, kind, set_name)
    assert error <= tolerance
    problem, expected = build_case(kind, set_name)
    with np.errstate(all="ignore"):
        if candidate.multipliers is not None and np.linalg.norm(expected) > 1e-20:
            assert error - 1e-14 <= check_structured_candidate(problem, candidate).error <= 1e-6
        polished = polish_candidate(problem, candidate)
    assert measure_distance(polished.theta, expected) <= 10 * polished.error + 1e-14 <= 1e-11


def plant_fault(module, correct, faulty):
    """Return a copy of a module with one expression changed."""
    source, namespace = inspect.getsource(module), {"__name__": module.__name__}
    assert correct in source
    exec(source.replace(correct, faulty), namespace)
    return SimpleNamespace(**namespace)


@pytest.mark.parametrize(
    ("solver", "set_name", "correct", "faulty"),
    [
        (cholesky, "none", "diagonal, alpha * shifts", "diagonal, 2 * alpha * shifts"),
        (conjugate_gradient, "none", "residual - length * image", "residual - length * image / 2"),
        (ridge_path, "none", "self._response / shifted", "self._response / shifted**1.1"),
        (trust_region, "l2", "/ limit.radius - 1", "/ limit.radius / 2 - 1"),
        (fista, "box", "extrapolated - gradient / metric", "extrapolated + gradient / metric"),
        (sqp, "l2", "take_step(theta, gradient,", "take_step(theta, gradient + 1,"),
        (interior_point, "polyhedron", "-= 2 * loss.normal_response", "+= loss.normal_response"),
    ],
)
def test_planted_fault_is_detected_and_rejected(solver, set_name, correct, faulty):
    problem, expected = build_case("quartic", set_name)
    broken = plant_fault(solver, correct, faulty)
    with np.errstate(all="ignore"):
        candidate = next(broken.solve_problem(problem, None))
        assert not measure_distance(candidate.theta, expected) < 1e-2
        if candidate.multipliers is None:
            assert polish_candidate(problem, candidate, polish=False).error > 1e-2
        else:
            assert check_structured_candidate(problem, candidate).error > 1e-2


def test_trust_region_declines_when_slope_underflows():
    loss = LeastSquares.from_summary(rg.Summary.from_arrays(X, 1e-50 * y, 0))
    problem = ConvexProblem(NormObjective(loss, 1e-300), rg.sets.Ball(1).bind_features(None, 4))
    expected = 1e-50 * reference.solve_equilibrium(MOMENTS, 0)
    assert compute_relative_distance(dispatch.minimize_problem(problem).theta, expected) < 1e-9


def test_planted_newton_fault_is_detected():
    problem, _ = build_case("quartic", "ellipsoid")
    start, form = next(interior_point.solve_problem(problem, None)).point, problem.conic_form
    broken = plant_fault(semismooth_newton, "point.x, length * dx", "point.x, -length * dx")
    assert broken.refine_point(form.program, form.linearize_gradient, start)[1] > 1e-8
    assert semismooth_newton.refine_point(form.program, form.linearize_gradient, start)[1] < 1e-13


@pytest.mark.parametrize("set_name", ["l1", "polyhedron", "ellipsoid"])
def test_warm_start_alone(set_name):
    problem, expected = build_case("quartic", set_name)
    nearby = ConvexProblem(NormObjective(LOSS, 10.0), problem.declaration)
    start = dispatch.minimize_problem(nearby, solvers=[interior_point])
    result = dispatch.minimize_problem(problem, start=start, solvers=[warm_start])
    assert (result.method, measure_distance(result.theta, expected) < 1e-12) == ("Newton", True)


@pytest.mark.parametrize("set_name", ["box", "l1", "simplex", "monotone", "polyhedron"])
def test_face_path_alone(set_name):
    problem, expected = build_case("quartic", set_name)
    nearby = ConvexProblem(NormObjective(LOSS, 9.1), problem.declaration)
    known = dispatch.minimize_problem(nearby, solvers=[sqp])
    [theta], [multipliers] = face_path.follow_face(nearby, known, np.array([[9.0]]))
    assert measure_distance(theta, expected) < 1e-10
    assert check_structured_candidate(problem, Candidate(theta, "", multipliers)).error < 1e-9


def test_dispatch_uses_the_expected_solvers():
    rng = np.random.default_rng(0)
    dense, sparse = rng.standard_normal((400, 200)), scipy.sparse.random_array((900, 900), rng=rng)
    attack = {"n_learners": 3, "attack_prob": 0.5, "attack_cost": 2}
    for rows, constraints, method in [
        (X, None, "ridge path"),
        (X, lambda t: [t >= 0, t[0] <= t[1]], "SQP"),
        (X, lambda t: cp.exp(cp.norm(t)) <= 1.1, "CLARABEL and Newton"),
        (X, lambda t: cp.tv(t) <= 0.1, "SQP"),
        (dense, lambda t: t >= 0, "projected gradient"),
        (sparse, None, "conjugate gradient"),
        (sparse, rg.sets.Simplex(), "projected gradient"),
    ]:
        response = rng.standard_normal(rows.shape[0])
        game = rg.RegressionGame(rows, response, 1, **attack, constraints=constraints)
        assert game.solve().method == method
