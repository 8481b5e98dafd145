"""The rule by which each affine or differentiable CVXPY atom is recorded on a tape."""

from collections.abc import Callable
from math import pi
from typing import Any, Protocol

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine import binary_operators, diag, hstack, index, promote, transpose, vstack
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.elementwise.trig import cos, sin
from cvxpy.atoms.geo_mean import GeoMean
from cvxpy.atoms.quad_form import QuadForm

from robustgames.convex.dcp import derivatives_functions as functions
from robustgames.convex.dcp.derivatives_forms import LinearForm, add_forms, stack_forms
from robustgames.convex.dcp.derivatives_matrices import convert_matrix
from robustgames.convex.dcp.derivatives_tape import check_operation_count
from robustgames.convex.dcp.entries import (
    build_index_grid,
    find_reduced_entries,
    find_source_entries,
)
from robustgames.convex.linalg import Indices
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.data.checks import Array

type Operand = Any  # A LinearForm, or a constant as an ndarray or a SciPy sparse array.


class OperationSink(Protocol):
    def add_operation(
        self,
        function: functions.ScalarFunction,
        argument: LinearForm,
        parameter: float = 0.0,
        factor: LinearForm | None = None,
    ) -> LinearForm:
        """Append the operation function(argument; parameter)·factor, and return its result."""


# Maps the recorder, an atom and its operands, of which one is not constant, to the atom's form.
type AtomRule = Callable[[OperationSink, Any, list[Operand]], LinearForm]


def find_atom_rule(atom: Any) -> AtomRule | None:
    """Return the rule for an atom, or None if it is not differentiable or has no rule."""
    if isinstance(atom, cp.quad_over_lin) and not atom.args[1].is_constant():
        return None  # Its cone covers the point (0, 0), where the quotient has no derivative.
    if isinstance(atom, GeoMean) and len(atom.w) != atom.args[0].size:
        return None
    return next((_RULES[base] for base in type(atom).__mro__ if base in _RULES), None)


def needs_domain_constraint(atom: Any) -> bool:
    """Return whether an atom needs a ≥ 0, which neither its derivative nor a's sign ensures."""
    if not isinstance(atom, Power):
        return False
    exponent = float(atom.p.value)
    return exponent > 1 and exponent % 2 != 0 and not atom.args[0].is_nonneg()


def convert_to_array(value: Operand) -> Array:
    """Return a constant operand as a dense array of floats."""
    return np.asarray(value.toarray() if sp.issparse(value) else value, dtype=float)


def convert_to_form(operand: Operand) -> LinearForm:
    """Return any operand as a form."""
    if isinstance(operand, LinearForm):
        return operand
    return LinearForm.from_constant(convert_to_array(operand))


def _broadcast_operands(atom: Any, operands: list[Operand]) -> list[LinearForm]:
    forms = list(map(convert_to_form, operands))
    for position, argument in enumerate(atom.args):
        if argument.shape != atom.shape:
            sources = np.broadcast_to(build_index_grid(argument.shape), atom.shape)
            forms[position] = forms[position].select(sources.ravel(order="F"))
    return forms


def _record_selection(_: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    """Record an atom that only moves entries."""
    sources = find_source_entries(atom)
    form = operands[0] if len(operands) == 1 else stack_forms(list(map(convert_to_form, operands)))
    targets = (sources >= 0).nonzero()[0]
    return form.select(sources[targets]).accumulate(targets, sources.size)


def _record_linear(_: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    """Record any linear atom with one non-constant operand, from CVXPY's own gradient."""
    (position,) = (i for i, operand in enumerate(operands) if isinstance(operand, LinearForm))
    shape = atom.args[position].shape
    variable = cp.Variable(shape, value=np.zeros(shape))
    arguments = [variable if i == position else cp.Constant(x) for i, x in enumerate(operands)]
    gradient = atom.copy(arguments).grad[variable]
    matrix = sp.csr_array(gradient.T if sp.issparse(gradient) else np.atleast_2d(gradient).T)
    form: LinearForm = operands[position]
    return form.transform(*MatrixEntries.from_matrix(matrix), atom.size)


def _sum_along_axis(form: LinearForm, atom: Any) -> LinearForm:
    if atom.axis is None:
        return form.sum_entries()
    return form.accumulate(find_reduced_entries(atom), atom.size)


def _record_sum(_: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    return _sum_along_axis(operands[0], atom)


def _flatten_constant(atom: Any, constant: Operand) -> Array | float:
    array = convert_to_array(constant)
    return array.item() if array.size == 1 else np.broadcast_to(array, atom.shape).ravel(order="F")


def _record_product(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    forms = _broadcast_operands(atom, operands)
    for position, operand in enumerate(operands):
        if not isinstance(operand, LinearForm):
            return forms[1 - position].scale(_flatten_constant(atom, operand))
    return tape.add_operation(functions.IDENTITY, forms[0], factor=forms[1])


def _record_quotient(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    numerator, denominator = _broadcast_operands(atom, operands)
    if not isinstance(operands[1], LinearForm):
        return numerator.scale(np.divide(1, _flatten_constant(atom, operands[1])))
    function = functions.POSITIVE_POWER if atom.args[1].is_nonneg() else functions.INTEGER_POWER
    return tape.add_operation(function, denominator, -1, numerator)


def _record_matrix_product(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    shapes = [argument.shape for argument in atom.args]
    if () in shapes:
        return _record_product(tape, atom, operands)
    return _multiply_matrices(tape, operands, shapes)


def _multiply_matrices(
    tape: OperationSink, operands: list[Operand], shapes: list[tuple[int, ...]]
) -> LinearForm:
    left, right = operands
    left_shape = (1, *shapes[0]) if len(shapes[0]) == 1 else shapes[0]
    right_shape = (*shapes[1], 1) if len(shapes[1]) == 1 else shapes[1]
    batch_shape = np.broadcast_shapes(left_shape[:-2], right_shape[:-2])
    targets = build_index_grid((*batch_shape, left_shape[-2], right_shape[-1]))
    if not batch_shape and not isinstance(left, LinearForm):
        rows, inner, values = _list_constant_entries(left, left_shape)
        sources, copies = build_index_grid(right_shape)[inner], targets[rows]
        form: LinearForm = right
    elif not batch_shape and not isinstance(right, LinearForm):
        inner, columns, values = _list_constant_entries(right, right_shape)
        sources, copies = build_index_grid(left_shape).T[inner], targets.T[columns]
        form = left
    else:
        check_operation_count(targets.size * left_shape[-1])
        grids = np.broadcast_arrays(
            build_index_grid(left_shape)[..., :, :, None],
            build_index_grid(right_shape)[..., None, :, :],
            targets[..., :, None, :],
        )
        first, second = (convert_to_form(operands[i]).select(grids[i].ravel()) for i in (0, 1))
        products = tape.add_operation(functions.IDENTITY, first, factor=second)
        return products.accumulate(grids[2].ravel(), targets.size)
    values = values.repeat(sources.shape[1])
    return form.transform(copies.ravel(), sources.ravel(), values, targets.size)


def _list_constant_entries(
    constant: Operand, shape: tuple[int, ...]
) -> tuple[Indices, Indices, Array]:
    return MatrixEntries.from_matrix(
        convert_matrix(constant.reshape(shape), dense=not sp.issparse(constant))
    )


def _record_quadratic_form(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    vector = convert_to_form(operands[0])
    shapes = [atom.args[1].shape, (vector.size,)]
    image = _multiply_matrices(tape, [operands[1], vector], shapes)
    return tape.add_operation(functions.IDENTITY, vector, factor=image).sum_entries()


def _record_sum_of_squares(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    squares = tape.add_operation(functions.INTEGER_POWER, operands[0], 2)
    total = _sum_along_axis(squares, atom)
    return total.scale(np.divide(1, convert_to_array(operands[1]).item()))


def _raise_to_power(tape: OperationSink, base: LinearForm, exponent: float) -> LinearForm:
    if exponent in (0, 1):
        return base if exponent else LinearForm.from_constant(np.ones(base.size))
    is_integer = exponent > 0 and exponent.is_integer()
    function = functions.INTEGER_POWER if is_integer else functions.POSITIVE_POWER
    return tape.add_operation(function, base, exponent)


def _record_power(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    # The exponent as written, and not the fraction to which CVXPY rounds it.
    return _raise_to_power(tape, operands[0], float(atom.p.value))


def _record_relative_entropy(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    x, y = _broadcast_operands(atom, operands)
    terms = [tape.add_operation(functions.ENTROPY, x), tape.add_operation(functions.LOG, y, 0, x)]
    if isinstance(atom, cp.kl_div):
        terms += [x, y.scale(-1.0)]
    return add_forms(terms).scale(-1.0)


def _record_geometric_mean(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    factors = [
        _raise_to_power(tape, operands[0].select(np.array([position])), float(weight))
        for position, weight in enumerate(atom.w)
    ]
    # Multiplying in pairs keeps the depth logarithmic.
    while len(factors) > 1:
        first, second, *factors = factors
        factors.append(tape.add_operation(functions.IDENTITY, first, factor=second))
    return factors[0]


def _record_log_sum_exp(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    """Combine entries in pairs, by log(eᵃ + eᵇ) = a + logistic(b − a), which cannot overflow."""
    size = atom.size
    # Each consecutive run of ``size`` entries has one term of every sum.
    order = find_reduced_entries(atom).argsort(kind="stable").reshape(size, -1).T
    form: LinearForm = operands[0].select(order.ravel())
    while pair_size := form.size // (2 * size) * size:
        parts = np.split(np.arange(form.size), [pair_size, 2 * pair_size])
        first, second, rest = map(form.select, parts)
        excess = tape.add_operation(functions.LOGISTIC, add_forms([second, first.scale(-1.0)]))
        form = stack_forms([add_forms([first, excess]), rest])
    return form


def _record_log1p(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    ones = LinearForm.from_constant(np.ones(atom.size))
    return tape.add_operation(functions.LOG, add_forms([ones, operands[0]]))


def _record_huber(tape: OperationSink, atom: Any, operands: list[Operand]) -> LinearForm:
    return tape.add_operation(functions.HUBER, operands[0], float(atom.M.value))


def _build_scalar_rule(function: functions.ScalarFunction, parameter: float = 0.0) -> AtomRule:
    return lambda tape, _, args: tape.add_operation(function, args[0], parameter)


_SELECTIONS = (
    *(index.index, index.special_index, cp.reshape, transpose.transpose, promote.Promote),
    *(hstack.Hstack, vstack.Vstack, Concatenate, cp.broadcast_to, cp.upper_tri),
    *(diag.diag_vec, diag.diag_mat),
)
_RULES: dict[Any, AtomRule] = {
    **dict.fromkeys(_SELECTIONS, _record_selection),
    **dict.fromkeys((Wrap, cp.conj, cp.real), lambda _, __, args: args[0]),
    AffAtom: _record_linear,
    AddExpression: lambda _, atom, args: add_forms(_broadcast_operands(atom, args)),
    NegExpression: lambda _, __, args: args[0].scale(-1.0),
    Sum: _record_sum,
    binary_operators.multiply: _record_product,
    binary_operators.DivExpression: _record_quotient,
    binary_operators.MulExpression: _record_matrix_product,
    Power: _record_power,
    QuadForm: _record_quadratic_form,
    cp.quad_over_lin: _record_sum_of_squares,
    **dict.fromkeys((cp.rel_entr, cp.kl_div), _record_relative_entropy),
    cp.log_sum_exp: _record_log_sum_exp,
    GeoMean: _record_geometric_mean,
    HuberAtom: _record_huber,
    cp.log1p: _record_log1p,
    cp.log: _build_scalar_rule(functions.LOG),
    cp.exp: _build_scalar_rule(functions.EXP),
    cp.entr: _build_scalar_rule(functions.ENTROPY),
    cp.logistic: _build_scalar_rule(functions.LOGISTIC),
    sin: _build_scalar_rule(functions.SINE),
    cos: _build_scalar_rule(functions.SINE, pi / 2),
}
