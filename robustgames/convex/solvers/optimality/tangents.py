"""The first-order model of a ``Composite``'s functions at θ, for the check by strong convexity.

The check finds the kinks itself, from the roundoff in each argument. It uses a candidate's duals
only at those kinks, and only after moving them into the subdifferential.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robustgames.convex.dcp.derivatives_matrices import convert_matrix
from robustgames.convex.program.composite import (
    KINK_TOLERANCE,
    Composite,
    ConvexSum,
    NormSum,
    SmoothTerm,
)
from robustgames.convex.solvers.optimality.active_rows import MAX_ACTIVE_ROWS, ActiveRows
from robustgames.data.checks import EPS, Array, Mask


class Tangents(NamedTuple):
    """The limits and the penalty at θ.

    Attributes:
        multipliers: Those of the limits, with any of the wrong sign set to zero.
        forces: The penalty's subgradient, plus each limit's times its multiplier.
        force_sizes: The sum of the magnitudes of those terms.
        violation: The largest value of a limit, or zero. It is NaN outside a function's domain.
        active_rows: The limits and the kinks that must hold with equality.
    """

    multipliers: Array
    forces: Array
    force_sizes: Array
    violation: float
    active_rows: list[ActiveRows]


def compute_tangents(
    composite: Composite, theta: Array, multipliers: Array, term_duals: Sequence[Array]
) -> Tangents:
    """Linearize the functions, given the limits' multipliers and the duals of each ``NormSum``."""
    multipliers, duals = np.maximum(multipliers, 0), iter(term_duals)
    forces, force_sizes = np.zeros((2, len(theta)))
    violation, active_rows = 0.0, []
    for index, function in enumerate(composite.functions):
        is_limit = function is not composite.penalty
        weight = multipliers[index] if is_limit else 1.0
        value, value_size, gradient, gradient_sizes, kinks = _linearize_sum(function, theta, duals)
        forces += weight * gradient
        force_sizes += weight * gradient_sizes
        if is_limit:
            violation = np.maximum(violation, value)
        if is_limit and (weight or value > 0):
            slack, roundoff = np.array([[-value], [EPS * value_size]])
            active_rows.append(ActiveRows(gradient[None], slack, roundoff))
        for rows in kinks if weight else ():
            margins = None if rows.kink_margins is None else weight * rows.kink_margins
            active_rows.append(rows._replace(kink_margins=margins))
    return Tangents(multipliers, forces, force_sizes, violation, active_rows)


def _linearize_sum(
    function: ConvexSum, theta: Array, duals: Iterator[Array]
) -> tuple[float, float, Array, Array, list[ActiveRows]]:
    """Return the value and its terms' size, a subgradient and its terms' sizes, and the kinks."""
    gradient, gradient_sizes, theta_sizes = function.linear, abs(function.linear), abs(theta)
    value = gradient.dot(theta) + function.constant
    value_size, kinks = gradient_sizes.dot(theta_sizes) + abs(function.constant), list[ActiveRows]()
    for term in function.terms:
        u, magnitudes = term.compute_argument(theta), abs(term.matrix)
        sizes = magnitudes.dot(theta_sizes) + abs(term.offset)
        if isinstance(term, SmoothTerm):
            values, slopes, _ = term.compute_derivatives(u)
            value, value_size = value + values.sum(), value_size + abs(values).sum()
        else:
            assert isinstance(term, NormSum)
            slopes, rows = _linearize_norms(term, theta, u, sizes, next(duals))
            value, kinks = value + term.compute_value(u), kinks + rows
        gradient = gradient + term.transpose.dot(slopes)
        gradient_sizes = gradient_sizes + magnitudes.T.dot(abs(slopes))
        value_size += abs(slopes).dot(sizes)
    return value, value_size, gradient, gradient_sizes, kinks


def _linearize_norms(
    term: NormSum, theta: Array, u: Array, sizes: Array, duals: Array
) -> tuple[Array, list[ActiveRows]]:
    """Return a subgradient in u, and the equations of the kinks."""
    if (level := term.find_level(u)) is not None:
        u, sizes = u - u[level], sizes + sizes[level]
    norms = term.compute_norms(u)
    is_kink = norms <= KINK_TOLERANCE * term.compute_norms(sizes)
    slopes = np.where(is_kink, duals / np.maximum(term.compute_norms(duals), 1), u / norms)
    if term.dual_sum is not None:
        _restore_dual_sum(slopes, is_kink, term.dual_sum)
        is_kink[level] = False
    if not len(rows := is_kink.nonzero()[0]):
        return slopes, []
    if len(rows) > MAX_ACTIVE_ROWS:
        return slopes, [ActiveRows.build_unmeasurable(theta)]
    normals = convert_matrix(term.matrix[rows], dense=True)
    # A tie lasts only as long as the level's own dual stays within its bounds too.
    margins = (1 - term.compute_norms(slopes)[rows]) * (level is None)
    if level is not None:
        normals = normals - convert_matrix(term.matrix[[level]], dense=True)
    return slopes, [ActiveRows(normals, -u[rows], EPS * sizes[rows], margins)]


def _restore_dual_sum(slopes: Array, is_kink: Mask, dual_sum: float) -> None:
    """Share the sum's deficit among the kinks, in proportion to their distance from ±1."""
    deficit = dual_sum - slopes.sum()
    distances = (1 - np.sign(deficit) * slopes) * is_kink
    slopes += distances * (deficit / (distances.sum() or 1.0))
