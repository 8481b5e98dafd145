"""Recognition of bounds, linear rows, norm balls and convex sums in CVXPY's expression trees.

CVXPY's compiler takes longer than a whole small solve, and its cone data hides the structure. So
the common spellings are read directly, and anything else returns None and is compiled.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, norm1, norm_inf, quad_over_lin
from cvxpy.atoms.affine.sum import Sum
from cvxpy.constraints import Equality, Inequality

from robustgames.convex.program.affine_map import UnrecognizedError, read_affine_map, read_constant
from robustgames.convex.program.composite import Composite, ConvexSum
from robustgames.convex.program.convex_sum_reader import ConvexSumReader
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.structure import Bounds, LinearRows, NormLimit, Part, Structure
from robustgames.data.checks import Array

# Nonlinear constraints are handled one at a time, so many are quicker as an array of cones.
MAX_NONLINEAR_COUNT = 8


def recognize_composite(
    theta: cp.Variable, constraints: Sequence[cp.Constraint], penalty: cp.Expression | None
) -> Composite | None:
    """Return DCP constraints and a penalty on θ alone as a ``Composite``, if they are one."""
    parts, limits, weights, function = [], {}, None, None
    try:
        with CVXPY_LOCK, np.errstate(all="ignore"):
            for position, constraint in enumerate(constraints):
                if isinstance(part := _read_constraint(constraint, theta), ConvexSum):
                    limits[position] = part
                else:
                    parts.append(part)
            if penalty is not None:
                (reader := ConvexSumReader(theta)).add_expression(penalty, np.ones(1))
                # Beside other kinks, an ℓ1 penalty is quicker to smooth than to keep in an orthant.
                if limits or (weights := reader.find_l1_weights()) is None:
                    function = reader.build_sum()
    except UnrecognizedError:
        return None
    structure = Structure(theta.size, tuple(parts), weights)
    if len(structure.norms) + len(limits) > MAX_NONLINEAR_COUNT:
        return None
    return Composite(structure, tuple(limits.values()), tuple(limits), function)


def _read_constraint(constraint: cp.Constraint, theta: cp.Variable) -> Part | ConvexSum:
    if type(constraint) not in (Inequality, Equality):
        raise UnrecognizedError
    (left, right), expression = constraint.args, constraint.expr
    if expression.ndim > 1 or not expression.size or expression.is_constant():
        raise UnrecognizedError
    is_scalar = expression.ndim == 0
    if left.is_affine() and right.is_affine():
        return _read_linear_constraint(expression, theta, type(constraint) is Equality)
    with suppress(UnrecognizedError):
        return _read_norm_limit(left, read_constant(right), theta, is_scalar)
    if not is_scalar:
        raise UnrecognizedError
    reader = ConvexSumReader(theta)
    reader.add_expression(left, np.ones(1))
    reader.add_expression(right, -np.ones(1))
    return reader.build_sum()


def _read_linear_constraint(expression: Any, theta: cp.Variable, is_equality: bool) -> Part:
    affine, is_scalar = read_affine_map(expression, theta), expression.ndim == 0
    if not is_equality and affine.indices is not None:
        with suppress(UnrecognizedError):
            indices, bound = affine.get_unit_selection()
            is_upper = affine.coefficients > 0
            lower, upper = np.where(is_upper, -np.inf, bound), np.where(is_upper, bound, np.inf)
            return Bounds(indices, lower, upper, is_scalar)
    matrix = affine.check_finite().build_matrix(theta.size)
    return LinearRows(matrix, -affine.offset, is_equality, is_scalar)


def _read_norm_limit(norm: Any, limit: Array, theta: cp.Variable, is_scalar: bool) -> Part:
    if type(norm) is Sum and type(norm.args[0]) is cp.abs and norm.ndim == 0:
        norm = norm1(norm.args[0].args[0])
    if (type(norm) is cp.abs and limit.size in (1, norm.size)) or (
        type(norm) is norm_inf and is_scalar
    ):
        indices, center = read_affine_map(norm.args[0], theta).get_unit_selection()
        return Bounds(indices, center - limit, center + limit, is_scalar)
    if not is_scalar or not 0 < limit < np.inf:
        raise UnrecognizedError
    p, radius, dual_scale = 2, float(limit), 1.0
    if type(norm) is norm1:
        p = 1
    elif type(norm) is quad_over_lin and read_constant(norm.args[1]) == 1:
        radius, dual_scale = radius**0.5, 0.5 / radius**0.5
    elif not (isinstance(norm, Pnorm) and norm.p == 2):
        raise UnrecognizedError
    affine = read_affine_map(norm.args[0], theta).check_finite()
    if p == 2 and affine.indices is None and isinstance(affine.coefficients, np.ndarray):
        return NormLimit(2, radius, -affine.offset, affine.coefficients, dual_scale)
    indices, selected_center = affine.get_unit_selection()
    center, selected = np.zeros((2, theta.size))
    center[indices], selected[indices] = selected_center, 1
    return NormLimit(p, radius, center, selected, dual_scale)
