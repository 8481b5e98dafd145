"""These tests pin the order of CVXPY's cone data."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from robustgames.convex.program.canonicalization import canonicalize_constraints
from robustgames.convex.program.cone_program import ConeProgram
from robustgames.convex.program.cones import ZeroCones
from robustgames.convex.program.scaling import ScaledProgram, infer_variable_scales


def declare_problem():
    x, M = cp.Variable(3), cp.Variable((2, 2), nonneg=True)
    S = cp.Variable((3, 3), symmetric=True)
    constraints = [
        cp.sum(M) == 1,
        cp.sum_squares(x) <= 1 + M[0, 1],
        cp.log_sum_exp(x) <= 1,
        cp.PowCone3D(M[0, 0], M[1, 0], x[0], 0.3),
        cp.diag(x) << S,
        S[0, 2] == 0.3,
        cp.norm(S, "fro") <= 2,
    ]
    return [M, x], constraints, cp.abs(x[1] - 2) - x[0] + cp.square(M[1, 1] - 1) + 5


def test_program_has_same_solution():
    variables, constraints, objective = declare_problem()
    compiled = canonicalize_constraints(variables, constraints, objective)
    scales = infer_variable_scales(compiled.program, np.full(7, 3.0))
    scaled = ScaledProgram.from_scales(compiled.program, scales).program
    x = cp.Variable(scaled.variable_count)
    membership = scaled.cones.declare_membership(scaled.G @ x + scaled.h)
    value = cp.Problem(cp.Minimize(scaled.cost @ x), membership).solve("CLARABEL")
    recovered = {v.id: value for v, value in compiled.recover_values(x.value * scales)}
    assert variables[0].value is None
    expected = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert value + compiled.objective_constant == pytest.approx(expected, rel=1e-6)
    assert_allclose((x.value * scales)[:4], variables[0].value.ravel("F"), atol=1e-3)
    assert_allclose(recovered[variables[1].id], variables[1].value, atol=1e-3)


def test_dual_program_gives_cvxpy_duals():
    variables, constraints, objective = declare_problem()
    compiled = canonicalize_constraints(variables, constraints, objective)
    program = compiled.program
    y = cp.Variable(program.row_count)
    feasibility = [program.G.T @ y == program.cost, *program.cones.declare_dual_membership(y)]
    cp.Problem(cp.Minimize(program.h @ y), feasibility).solve("CLARABEL")
    duals = compiled.recover_duals(y.value)
    assert constraints[0].dual_value is None
    cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    for dual, constraint in zip(duals, constraints, strict=True):
        assert_allclose(dual, constraint.dual_value, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_square_keeps_digits(unit):
    x = cp.Variable(2)
    program = canonicalize_constraints([x], [cp.sum_squares(x) <= unit**2]).program
    scaled = ScaledProgram.from_scales(program, infer_variable_scales(program, np.full(2, unit)))
    z = cp.Variable(program.variable_count)
    membership = scaled.program.cones.declare_membership(scaled.program.G @ z + scaled.program.h)
    assert cp.Problem(cp.Maximize(z[0]), membership).solve("CLARABEL") == pytest.approx(1)


@pytest.mark.parametrize(("known", "coefficient"), [(np.inf, 1), (1e300, 1e-300), (1e-300, 1e300)])
def test_scale_inference_ends_despite_overflow(known, coefficient):
    program = ConeProgram.from_matrix(np.array([[1.0, coefficient]]), np.zeros(1), ZeroCones(1))
    with np.errstate(all="ignore"):
        assert 0 < infer_variable_scales(program, np.array([known]))[1] < np.inf
