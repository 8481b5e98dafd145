"""The least subgradient of a structured problem's Lagrangian, with the sizes of its terms."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.structure import Structure
from robustgames.convex.solvers.optimality.active_rows import (
    MAX_ACTIVE_ROWS,
    ActiveRows,
    measure_row_defects,
)
from robustgames.convex.solvers.optimality.tangents import Tangents
from robustgames.data.checks import EPS, Array, Mask

# A bound or a kink is relied on if its margin is this many times what could change it.
HELD_MARGIN = 1e3


class Lagrangian:
    """The optimality conditions at one θ, or at each row of a matrix.

    Attributes:
        slopes: The objective's a and b.
        multipliers: Those of the rows and the norms, with any of the wrong sign set to zero.
        bound_multipliers: For each θⱼ, positive at its lower bound and negative at its upper.
        subgradient: What is left of the gradient after all the multipliers and the kinks.
        term_sizes: For each entry of the gradient, the sum of the magnitudes of its terms.
        residual_roundoff: The error in a·r.
        violation: The largest amount by which a constraint fails.
        primal_error: How far θ is from the active constraints, in the Hessian's norm.
        norm_moduli: The curvature that each θⱼ gets from 2-norm limits, written as ½‖u‖² ≤ ½r².
        theta_size: What an error in θ is relative to.
        prediction_size: The same for the predictions.
    """

    def __init__(
        self,
        objective: NormObjective,
        structure: Structure,
        theta: Array,
        multipliers: Array,
        tangents: Tangents | None,
    ) -> None:
        self.objective, self.theta, self.multipliers = objective, theta, multipliers
        dot_rows: Any = _dot_rows if theta.ndim > 1 else np.ndarray.dot
        self.dot_rows = dot_rows
        loss = objective.loss
        residual, weighted = loss.compute_residual(theta), theta * loss.penalty_weights
        squared_residual, scaled = dot_rows(residual, residual), theta * loss.column_norms
        a, b = self.slopes = objective.compute_slopes(squared_residual, dot_rows(weighted, theta))
        self._gradient = b * weighted - a * (loss.A.T @ residual.T).T
        self.term_sizes = a * squared_residual**0.5 * loss.column_norms
        self._prediction_terms = dot_rows(scaled, scaled) ** 0.5 + loss.response_norm
        self.residual_roundoff = EPS * loss.roundoff_factor * self._prediction_terms * a
        self.prediction_size = loss.response_norm + squared_residual**0.5
        size = dot_rows(theta, theta) ** 0.5
        is_zero = size == 0
        self.theta_size = size + is_zero * loss.natural_size if theta.ndim > 1 or is_zero else size
        self.violation: Any = 0.0
        self.primal_error: Any = 0.0
        self.norm_moduli: Any = 0.0
        self._half_width: Any = None
        self._tangent_rows = () if tangents is None else tangents.active_rows
        self._add_constraints(structure, tangents)
        gradient = self._gradient
        if self._half_width is not None:
            gradient = np.copysign(np.maximum(abs(gradient) - self._half_width, 0), gradient)
        self.subgradient = gradient
        if structure.has_bounds:
            is_free = np.where(gradient > 0, theta > structure.lower, theta < structure.upper)
            self.subgradient = gradient * is_free
        self.bound_multipliers = gradient - self.subgradient

    @cached_property
    def margins(self) -> Array:
        """For each θⱼ, how much its gradient can change before a bound or a kink releases it."""
        margins: Array = abs(self.bound_multipliers)
        for rows in self._tangent_rows:
            margins = np.maximum(margins, rows.find_coefficient_margins())
        if self._half_width is None:
            return margins
        return np.asarray(np.maximum(margins, self._half_width - abs(self._gradient)))

    def mark_held_coefficients(self) -> Mask:
        """Return whether each margin exceeds its roundoff by ``HELD_MARGIN``."""
        terms = self.slopes[0] * self._prediction_terms * self.objective.loss.column_norms
        return np.asarray(self.margins > HELD_MARGIN * EPS * (self.term_sizes + terms))

    def _add_constraints(self, structure: Structure, tangents: Tangents | None) -> None:
        theta, active_rows = self.theta, []
        if structure.l1_weights is not None:
            self._gradient += structure.l1_weights * np.sign(theta)
            self._half_width = structure.l1_weights * (theta == 0)
        if len(structure.right_side):
            is_equality = structure.is_equality
            self.multipliers = np.where(
                is_equality, self.multipliers, np.maximum(self.multipliers, 0)
            )
            rows = _linearize_rows(structure, theta, self.multipliers)
            self._gradient += rows.forces
            self.norm_moduli = rows.moduli
            self.term_sizes += rows.force_sizes
            if rows.half_width is not None:
                self._half_width = rows.half_width + (
                    0 if self._half_width is None else self._half_width
                )
            failures = np.where(is_equality, abs(rows.slack), -rows.slack)
            self.violation = failures.max(axis=-1, initial=0)
            is_active = (self.multipliers != 0) | (failures > 0) | is_equality
            active_rows += _select_active_rows(structure, theta, rows, is_active, tangents is None)
        if tangents is not None:
            self._gradient += tangents.forces
            self.term_sizes += tangents.force_sizes
            self.violation = np.maximum(self.violation, tangents.violation)
            active_rows += tangents.active_rows
        if active_rows:
            loss, (a, b) = self.objective.loss, self.slopes
            compliance = 1 / (
                a * loss.column_norms**2 + b * loss.penalty_weights + self.norm_moduli
            )
            if structure.has_bounds:
                compliance = compliance * ((theta > structure.lower) & (theta < structure.upper))
            if self._half_width is not None:
                compliance = compliance * (self._half_width == 0)
            self.primal_error = measure_row_defects(active_rows, compliance)


def _dot_rows(left: Array, right: Array) -> Array:
    products: Array = np.vecdot(left, right, keepdims=True)
    return products


class _LinearizedRows(NamedTuple):
    """The linear rows and the norms at θ.

    Attributes:
        slack: The right sides less the values.
        forces: The sum of the multipliers times the gradients.
        force_sizes: The sum of the magnitudes of those terms.
        half_width: At a kink of an ℓ1 norm, how far its subgradient can move each force.
        norm_gradients: The gradient of each norm.
        moduli: The curvature of the squared 2-norms of entries of θ, times their multipliers.
    """

    slack: Array
    forces: Array
    force_sizes: Array
    half_width: Array | None
    norm_gradients: list[Array]
    moduli: Any


def _linearize_rows(structure: Structure, theta: Array, multipliers: Array) -> _LinearizedRows:
    matrix, half_width = structure.matrix, None
    moduli: Any = 0.0
    linear = multipliers[..., : matrix.shape[0]]
    values, gradients = [(matrix @ theta.T).T], []
    forces, force_sizes = linear @ matrix, abs(linear) @ abs(matrix)
    for row, norm in enumerate(structure.norms, matrix.shape[0]):
        multiplier, (value, gradient) = multipliers[..., row, None], norm.linearize_norm(theta)
        values.append(value)
        gradients.append(gradient)
        forces, force_sizes = (
            forces + multiplier * gradient,
            force_sizes + multiplier * abs(gradient),
        )
        if norm.p == 1:
            width = multiplier * norm.operator * (gradient == 0)
            half_width = width if half_width is None else half_width + width
        elif norm.operator.ndim == 1:
            moduli = moduli + multiplier / norm.radius * norm.operator
    slack = structure.right_side - np.concatenate(values, axis=-1)
    return _LinearizedRows(slack, forces, force_sizes, half_width, gradients, moduli)


def _select_active_rows(
    structure: Structure, theta: Array, rows: _LinearizedRows, is_active: Any, are_all_rows: bool
) -> list[ActiveRows]:
    """Return the rows and norms that must hold with equality, for θ or for any row of a matrix.

    If ``are_all_rows``, no other constraint or kink will be measured together with these.
    """
    active = (is_active.any(axis=0) if theta.ndim > 1 else is_active).nonzero()[0]
    if not len(active):
        return []
    row_count = structure.matrix.shape[0]
    linear, slack = structure.matrix[active[active < row_count]], rows.slack[..., active]
    if scipy.sparse.issparse(linear):
        # A difference of two equal numbers is exact, which spares a long chain a dense matrix.
        is_difference = (np.diff(linear.indptr) == 2).all() and (abs(linear.data) == 1).all()
        is_exact = not (structure.norms or slack.any() or structure.right_side.any())
        if are_all_rows and is_difference and is_exact:
            return []
        if len(active) > MAX_ACTIVE_ROWS:
            return [ActiveRows.build_unmeasurable(theta)]
        linear = linear.toarray()
    normals = np.empty((*theta.shape[:-1], len(active), structure.size))
    normals[..., : len(linear), :] = linear
    for position, row in enumerate(active[len(linear) :].tolist(), len(linear)):
        normals[..., position, :] = rows.norm_gradients[row - row_count]
    terms = np.matvec(abs(normals), abs(theta)) + abs(structure.right_side[active])
    return [ActiveRows(normals, slack, EPS * terms)]
