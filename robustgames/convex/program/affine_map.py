"""Affine maps of θ, read from CVXPY's expression trees without its compiler."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack

from robustgames.convex.dcp.entries import find_source_entries
from robustgames.convex.linalg import Indices
from robustgames.convex.program.matrix_entries import MAX_SMALL_MATRIX_SIZE, MatrixEntries
from robustgames.data.checks import Array

# Each entry of these atoms is an entry of an argument.
SELECTION_ATOMS = (
    *(index, special_index, Promote, cp.broadcast_to),
    *(cp.reshape, transpose, Hstack, Vstack),
)


class UnrecognizedError(Exception):
    """The expression is not of a known form."""


class AffineMap(NamedTuple):
    """coefficients * θ[indices] + offset or, if ``indices`` is None, coefficients @ θ + offset.

    An array is flattened in column-major order, as in CVXPY.
    """

    indices: Indices | None
    coefficients: Any
    offset: Array

    def build_matrix(self, size: int) -> Any:
        """Return the coefficients as a dense or sparse matrix with ``size`` columns."""
        if self.indices is None:
            return self.coefficients
        entries = MatrixEntries(np.arange(len(self.indices)), self.indices, self.coefficients)
        return entries.build_matrix((len(self.indices), size))

    def select_rows(self, rows: Indices) -> AffineMap:
        indices = None if self.indices is None else self.indices[rows]
        return AffineMap(indices, self.coefficients[rows], self.offset[rows])

    def broadcast_rows(self, row_count: int) -> AffineMap:
        """Return the map with its only row repeated, unless it already has ``row_count`` rows."""
        if len(self.offset) == row_count:
            return self
        if len(self.offset) != 1:
            raise UnrecognizedError
        return self.select_rows(np.zeros(row_count, dtype=np.intp))

    def scale_rows(self, factors: Array | float) -> AffineMap:
        if self.indices is not None:
            return AffineMap(self.indices, self.coefficients * factors, self.offset * factors)
        scaled = self.coefficients * np.reshape(factors, (-1, 1))
        is_sparse = scipy.sparse.issparse(scaled)
        return AffineMap(None, scaled.tocsr() if is_sparse else scaled, self.offset * factors)

    def check_finite(self) -> AffineMap:
        """Return the map. NaN and infinity are left to the compiler, which names the cause."""
        if not np.isfinite(self.offset.sum() + self.coefficients.sum()):
            raise UnrecognizedError
        return self

    def get_unit_selection(self) -> tuple[Indices, Array]:
        """Return the indices and the center, if this is ±(θ[indices] − center)."""
        indices = self.indices
        if indices is None or np.count_nonzero(abs(self.coefficients) != 1):
            raise UnrecognizedError
        if len(set(indices.tolist())) < len(indices):
            raise UnrecognizedError
        return indices, -self.offset * self.coefficients + 0.0


def stack_maps(maps: Sequence[AffineMap], size: int) -> AffineMap:
    """Return the concatenation of maps of a θ with ``size`` entries."""
    if len(maps) == 1:
        return maps[0]
    offset = np.concatenate([each.offset for each in maps])
    if len(selections := [each.indices for each in maps if each.indices is not None]) == len(maps):
        coefficients = np.concatenate([each.coefficients for each in maps])
        return AffineMap(np.concatenate(selections), coefficients, offset)
    blocks = [each.build_matrix(size) for each in maps]
    if not any(map(scipy.sparse.issparse, blocks)):
        return AffineMap(None, np.concatenate(blocks), offset)
    matrix = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, blocks)), format="csr")
    is_small = len(offset) * size <= MAX_SMALL_MATRIX_SIZE
    return AffineMap(None, matrix.toarray() if is_small else matrix, offset)


def read_constant(expression: cp.Expression) -> Any:
    """Return a real constant's value, as an array or a sparse matrix."""
    if (
        not expression.is_constant()
        or expression.is_complex()
        or (value := expression.value) is None
    ):
        raise UnrecognizedError
    if scipy.sparse.issparse(value):
        return scipy.sparse.csr_array(value, dtype=float)
    if np.count_nonzero(np.isnan(value := np.asarray(value, dtype=float))):
        raise UnrecognizedError
    return value


def read_entries(constant: cp.Expression, shape: tuple[int, ...]) -> Any:
    """Return a dense constant as one number, or broadcast to ``shape`` and flattened."""
    if not isinstance(value := read_constant(constant), np.ndarray):
        raise UnrecognizedError
    if value.size == 1:
        return value.item()
    return (value if value.shape == shape else np.broadcast_to(value, shape)).ravel("F")


def read_affine_map(expression: Any, theta: cp.Variable) -> AffineMap:
    """Return an affine expression in θ alone."""
    size = theta.size
    if expression is theta:
        return AffineMap(np.arange(size), np.ones(size), np.zeros(size))
    kind, args, row_count = type(expression), expression.args, expression.size
    if expression.is_constant():
        offset = np.zeros(row_count) + read_entries(expression, expression.shape)
        return AffineMap(np.zeros(row_count, np.intp), np.zeros(row_count), offset)
    if kind is AddExpression:
        return _read_sum(expression, theta)
    if kind is NegExpression:
        indices, coefficients, offset = read_affine_map(args[0], theta)
        return AffineMap(indices, -coefficients, -offset)
    if kind in SELECTION_ATOMS:
        stacked = stack_maps([read_affine_map(argument, theta) for argument in args], size)
        return stacked.select_rows(find_source_entries(expression))
    if kind in (multiply, DivExpression):
        other, constant = args if args[1].is_constant() else args[::-1]
        factors = read_entries(constant, expression.shape)
        affine = read_affine_map(other, theta).broadcast_rows(row_count)
        return affine.scale_rows(factors if kind is multiply else np.divide(1, factors))
    if kind is MulExpression and all(0 < argument.ndim <= 2 for argument in args):
        return _read_product(expression, theta)
    if kind is Sum and row_count == 1:
        affine = read_affine_map(args[0], theta)
        total = affine.build_matrix(size).sum(axis=0)
        return AffineMap(None, total[None], affine.offset.sum(keepdims=True))
    raise UnrecognizedError


def _read_product(expression: Any, theta: cp.Variable) -> AffineMap:
    is_left = expression.args[0].is_constant()
    matrix, other = read_constant(expression.args[not is_left]), expression.args[is_left]
    matrix = matrix.reshape(1, -1) if matrix.ndim < 2 else matrix if is_left else matrix.T
    if other.ndim == 2:
        identity = scipy.sparse.eye_array(other.shape[is_left])
        factors = (identity, matrix) if is_left else (matrix, identity)
        matrix = scipy.sparse.csr_array(scipy.sparse.kron(*factors))
    affine = read_affine_map(other, theta)
    product = matrix if other is theta else matrix @ affine.build_matrix(theta.size)
    is_sparse = scipy.sparse.issparse(product)
    return AffineMap(None, product.tocsr() if is_sparse else product, matrix @ affine.offset)


def _read_sum(expression: Any, theta: cp.Variable) -> AffineMap:
    offset, maps = np.zeros(expression.size), []
    for term in expression.args:
        if term.is_constant():
            offset = offset + read_entries(term, expression.shape)
        else:
            maps.append(read_affine_map(term, theta).broadcast_rows(expression.size))
            offset = offset + maps[-1].offset
    if len(maps) == 1:
        return maps[0]._replace(offset=offset)
    first, *rest = (each.build_matrix(theta.size) for each in maps)
    return AffineMap(None, sum(rest, first), offset)
