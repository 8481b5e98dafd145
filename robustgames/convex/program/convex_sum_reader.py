"""Reading a convex scalar expression in θ as a ``ConvexSum``."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, norm1, norm_inf, quad_over_lin
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.geo_mean import GeoMean
from cvxpy.atoms.quad_form import QuadForm

from robustgames.convex.dcp import derivatives_functions as functions
from robustgames.convex.dcp.entries import find_reduced_entries, find_source_entries
from robustgames.convex.linalg import Indices
from robustgames.convex.program.affine_map import (
    SELECTION_ATOMS,
    AffineMap,
    UnrecognizedError,
    read_affine_map,
    read_constant,
    read_entries,
    stack_maps,
)
from robustgames.convex.program.composite import (
    ConvexSum,
    ConvexTerm,
    LogSumExp,
    NormSum,
    PowerMean,
    QuadraticForm,
    SeparableSum,
)
from robustgames.data.checks import Array

_SCALAR_FUNCTIONS = {
    cp.exp: functions.EXP,
    cp.log: functions.LOG,
    cp.entr: functions.ENTROPY,
    cp.logistic: functions.LOGISTIC,
}


class ConvexSumReader:
    """Adds up weighted expressions. By the DCP rules, each weighted atom is convex.

    Args:
        theta: The only variable that the expressions may name.
    """

    def __init__(self, theta: cp.Variable) -> None:
        self._theta, self._linear, self._constant = theta, np.zeros(theta.size), 0.0
        self._terms: list[ConvexTerm] = []
        # The weighted arguments of all the norms, and the sizes of their groups.
        self._norm_maps: list[AffineMap] = []
        self._group_sizes: list[Indices] = []

    def build_sum(self) -> ConvexSum:
        """Return the sum of what was added."""
        terms, size = list(self._terms), self._theta.size
        if self._norm_maps:
            stacked, sizes = stack_maps(self._norm_maps, size), np.concatenate(self._group_sizes)
            starts = None if len(sizes) == len(stacked.offset) else sizes.cumsum() - sizes
            terms.append(NormSum(stacked.build_matrix(size), stacked.offset, starts))
        if not np.isfinite(self._linear.sum() + self._constant):
            raise UnrecognizedError
        return ConvexSum(self._linear, self._constant, tuple(terms))

    def find_l1_weights(self) -> Array | None:
        """Return w if the sum is Σⱼ wⱼ|θⱼ|."""
        if self._terms or self._constant or self._linear.any() or not self._norm_maps:
            return None
        indices, coefficients, offset = stack_maps(self._norm_maps, self._theta.size)
        if indices is None or offset.any() or sum(map(len, self._group_sizes)) < len(offset):
            return None
        return np.bincount(indices, abs(coefficients), self._theta.size).astype(float)

    def add_expression(self, expression: Any, weights: Array) -> None:
        """Add the sum of the entries, in column-major order, times their weights."""
        kind, args = type(expression), expression.args
        if not (expression.size and np.isfinite(weights.sum())):
            raise UnrecognizedError
        if expression.size == 1:
            weights = weights.sum(keepdims=True)
        elif expression.size != len(weights):
            raise UnrecognizedError
        if expression.is_constant():
            self._constant += (weights * read_entries(expression, expression.shape)).sum()
        elif expression.is_affine():
            self._add_affine(read_affine_map(expression, self._theta), weights)
        elif kind is AddExpression:
            for argument in args:
                self.add_expression(argument, weights)
        elif kind is NegExpression:
            self.add_expression(args[0], -weights)
        elif kind is Sum:
            self.add_expression(args[0], weights[find_reduced_entries(expression)])
        elif kind in (multiply, DivExpression):
            other, constant = args if args[1].is_constant() else args[::-1]
            factors = read_entries(constant, expression.shape)
            self.add_expression(other, weights * factors if kind is multiply else weights / factors)
        elif kind is MulExpression and args[0].ndim == args[1].ndim == 1:
            other, constant = args if args[1].is_constant() else args[::-1]
            self.add_expression(other, weights * read_constant(constant))
        elif kind in SELECTION_ATOMS:
            ends = np.cumsum([argument.size for argument in args])
            totals = np.bincount(find_source_entries(expression), weights, ends[-1])
            for argument, end in zip(args, ends.tolist(), strict=True):
                self.add_expression(argument, totals[end - argument.size : end])
        elif not (self._add_norms(expression, weights) or self._add_separable(expression, weights)):
            if expression.size > 1 or not (weight := weights.item()):
                raise UnrecognizedError
            if not self._add_coupled(expression, weight):
                self._add_largest(expression, weight)

    def _read_argument(self, expression: Any) -> AffineMap:
        return read_affine_map(expression, self._theta).check_finite()

    def _add_affine(self, affine: AffineMap, weights: Array) -> None:
        self._linear += weights @ affine.build_matrix(self._theta.size)
        self._constant += weights.dot(affine.offset)

    def _add_groups(self, affine: AffineMap, weights: Array, group_size: int = 1) -> None:
        """Add the norms of consecutive groups, with one weight for each group."""
        self._norm_maps.append(affine.scale_rows(weights.repeat(group_size)))
        self._group_sizes.append(np.full(len(weights), group_size))

    def _add_norms(self, atom: Any, weights: Array) -> bool:
        """Add an atom and return True, if it is a sum of norms and an affine function."""
        kind, args = type(atom), atom.args
        if kind in (cp.abs, norm1):
            spread = weights if kind is cp.abs else weights[find_reduced_entries(atom)]
            self._add_groups(self._read_argument(args[0]), spread)
        elif isinstance(atom, Pnorm) and atom.p == 2:
            order = find_reduced_entries(atom).argsort(kind="stable")
            affine = self._read_argument(args[0]).select_rows(order)
            self._add_groups(affine, weights, len(order) // atom.size)
        elif kind in (cp.maximum, cp.minimum) and len(args) == 2:
            # max(a, b) = (a + b + |a − b|)/2, and min has the other sign.
            for argument in args:
                self._add_affine(
                    self._read_argument(argument).broadcast_rows(atom.size), weights / 2
                )
            self._add_groups(self._read_argument(args[0] - args[1]), abs(weights) / 2)
        else:
            return False
        return True

    def _add_term(self, kind: Callable[..., ConvexTerm], argument: Any, *data: Any) -> None:
        affine = self._read_argument(argument)
        self._terms.append(kind(affine.build_matrix(self._theta.size), affine.offset, *data))

    def _add_coupled(self, atom: Any, weight: float) -> bool:
        """Add a scalar atom and return True, if it is differentiable but not separable."""
        argument = atom.args[0]
        if type(atom) is cp.log_sum_exp:
            self._add_term(LogSumExp, argument, weight)
        elif isinstance(atom, Pnorm):
            self._add_term(PowerMean, argument, weight, float(atom.p))
        elif isinstance(atom, GeoMean) and (len(atom.w),) == argument.shape:
            self._add_term(PowerMean, argument, weight, 0.0, np.array(atom.w, dtype=float))
        elif type(atom) is QuadForm:
            P = read_constant(atom.args[1])
            self._add_term(QuadraticForm, argument, (P + P.T) * (weight / 2))
        else:
            return False
        return True

    def _add_separable(self, atom: Any, weights: Array) -> bool:
        """Add an atom and return True, if it is a sum of differentiable scalar functions."""
        kind, argument, parameter = type(atom), atom.args[0], 0.0
        if kind in _SCALAR_FUNCTIONS:
            function = _SCALAR_FUNCTIONS[kind]
        elif kind is cp.log1p:
            function, argument = functions.LOG, 1 + argument
        elif kind is HuberAtom:
            function, parameter = functions.HUBER, read_constant(atom.M).item()
        elif kind is quad_over_lin and (divisor := read_constant(atom.args[1]).item()) > 0:
            weights, parameter = weights[find_reduced_entries(atom)] / divisor, 2.0
            function, argument = _choose_power(argument, parameter)
        elif isinstance(atom, Power) and atom.p_used is not None:
            function, argument = _choose_power(argument, parameter := float(atom.p_used))
        else:
            return False
        self._add_term(SeparableSum, argument, weights, function, parameter)
        return True

    def _add_largest(self, atom: Any, weight: float) -> None:
        """Add the sum of the k largest entries, or a maximum, or a minimum."""
        kind = type(atom)
        if kind not in (cp.sum_largest, cp.max, cp.min, norm_inf):
            raise UnrecognizedError
        # A minimum has a negative weight, which turns it into a maximum.
        affine = self._read_argument(atom.args[0]).scale_rows(weight / 2)
        if kind is norm_inf:
            affine = stack_maps([affine, affine.scale_rows(-1.0)], self._theta.size)
        row_count, k = len(affine.offset), atom.k if kind is cp.sum_largest else 1
        if not isinstance(k, int | float) or k >= row_count:
            raise UnrecognizedError
        self._add_affine(affine, np.ones(row_count))
        matrix = affine.build_matrix(self._theta.size)
        self._terms.append(NormSum(matrix, affine.offset, dual_sum=2 * k - row_count))


def _choose_power(base: Any, exponent: float) -> tuple[functions.ScalarFunction, Any]:
    """Return a function and its argument. A power above 1 smooths the kink of abs or pos."""
    if exponent > 1 and type(base) is cp.abs:
        return functions.ABSOLUTE_POWER, base.args[0]
    is_positive_part = type(base) is cp.maximum and len(base.args) == 2 and base.args[1].is_zero()
    if exponent > 1 and is_positive_part and base.args[0].shape == base.shape:
        return functions.RECTIFIED_POWER, base.args[0]
    # CVXPY defines a power for negative arguments only if the exponent is 2, 4, 8, …
    is_even = exponent > 1 and np.log2(exponent).is_integer()
    return functions.INTEGER_POWER if is_even else functions.POSITIVE_POWER, base
