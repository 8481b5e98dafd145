"""The subproblem of sequential quadratic programming, solved by DAQP's dual active-set method.

A 2-norm limit is linearized, and its curvature joins the Hessian. An ℓ1 term is linear within one
orthant, so each subproblem stays in the orthant of θ, or of the descent direction where θ is zero.
"""

from typing import NamedTuple

import daqp
import numpy as np
from scipy.linalg import blas, lapack

from robustgames.convex.program.structure import Structure
from robustgames.data.checks import Array

# DAQP is dense and unblocked, so past this size a sparse interior-point method is quicker.
MAX_ROW_ENTRIES = 5_000_000
# From this many variables, LAPACK factors the Hessian more quickly than DAQP does.
MIN_WHITENED_SIZE = 40
# The subproblems are scaled so that θ has size 1.
DAQP_SETTINGS = {"primal_tol": 1e-14, "dual_tol": 1e-14, "progress_tol": 0.0, "eps_prox": 0.0}
_DAQP_EQUALITY = 5


class ModelStep(NamedTuple):
    """The model's minimizer, the step to it before rounding, and that step's relative size."""

    theta: Array
    step: Array
    size: float


class QuadraticModel:
    """The model, in units where θ and the Hessian's diagonal at the start have size 1.

    Args:
        structure: The constraints.
        theta: The start.
        gradient: The objective's gradient there.
        hessian: Its Hessian there.
        multipliers: An estimate of the multipliers, or None.
        limit_count: The number of other inequalities, which the caller linearizes for each step.

    Attributes:
        multipliers: Those of the structure and then of the other inequalities, in the last step.
        scales: The unit of each θⱼ.
    """

    def __init__(
        self,
        structure: Structure,
        theta: Array,
        gradient: Array,
        hessian: Array,
        multipliers: Array | None,
        limit_count: int = 0,
    ) -> None:
        self._structure, size = structure, len(theta)
        self._first_limit = len(structure.right_side)
        self._first_norm, count = (
            self._first_limit - len(structure.norms),
            self._first_limit + limit_count,
        )
        diagonal = hessian.diagonal()
        self._objective_scale = (
            diagonal.dot(theta * theta) or gradient.dot(gradient / diagonal) or 1
        )
        self.scales = np.sqrt(self._objective_scale / diagonal)
        self._gradient_scales = self.scales / self._objective_scale
        self._hessian_scales = self._gradient_scales[:, None] * self.scales
        self._normals = self._scaled_normals = np.zeros((count, size))
        self._sense, self._duals = np.zeros(size + count, np.intc), np.zeros(size + count)
        self._upper, self._lower = self._duals + np.inf, self._duals - np.inf
        self._has_bounds = structure.has_bounds or structure.has_kinks
        self.multipliers = np.zeros(count) if multipliers is None else multipliers
        for row, norm in enumerate(
            structure.norms if multipliers is None else (), self._first_norm
        ):
            # The first step needs the curvature of a binding norm, so estimate its multiplier.
            value, normal = norm.linearize_norm(theta)
            if norm.p == 2 and value[0] >= norm.radius / 2:
                self.multipliers[row] = max(-gradient.dot(theta) / (normal.dot(theta) or np.inf), 0)
        self._equalities = structure.is_equality.nonzero()[0] + size if structure.rows else ()
        if structure.rows:
            self._normals[: self._first_norm] = structure.dense_matrix
            self._sense[self._equalities] = _DAQP_EQUALITY
            self._scale_rows()

    @staticmethod
    def accepts_structure(structure: Structure) -> bool:
        has_common_kink = not structure.has_kinks or structure.kink_center is not None
        return has_common_kink and len(structure.right_side) * structure.size <= MAX_ROW_ENTRIES

    def take_step(
        self,
        theta: Array,
        gradient: Array,
        hessian: Array,
        limits: tuple[Array, Array] | None = None,
    ) -> ModelStep | None:
        """Minimize the model at θ, or return None if DAQP fails.

        The structure's terms are added to the gradient and the Hessian. ``limits`` has the values
        and the gradients of the other inequalities, whose values must become nonpositive.
        """
        structure, scales, size = self._structure, self.scales, len(theta)
        floor, ceiling, upper, lower = structure.lower, structure.upper, self._upper, self._lower
        normals, slack = self._normals, upper[size:]
        if structure.rows:
            slack[: self._first_norm] = structure.right_side[: self._first_norm]
            slack[: self._first_norm] -= normals[: self._first_norm].dot(theta)
        for row, norm in enumerate(structure.norms, self._first_norm):
            value, normals[row] = norm.linearize_norm(theta)
            slack[row] = norm.radius - value[0]
            if norm.p == 2 and (multiplier := self.multipliers[row]) > 0:
                tangential = norm.gram - normals[row][:, None] * normals[row]
                hessian += multiplier / norm.radius * tangential
        if limits is not None:
            slack[self._first_limit :], normals[self._first_limit :] = -limits[0], limits[1]
        if structure.has_kinks:
            floor, ceiling = self._enter_orthant(theta, gradient)
        if len(slack) > self._first_norm:
            self._scale_rows()
        if self._has_bounds:
            lower[:size], upper[:size] = (floor - theta) / scales, (ceiling - theta) / scales
        if len(slack):
            slack /= self._row_scales
        if len(self._equalities):
            lower[self._equalities] = upper[self._equalities]
        # DAQP would take the wide range of a smoothed kink's curvature for a singular Hessian.
        is_whitened = size >= MIN_WHITENED_SIZE or limits is not None
        solve = self._run_whitened if is_whitened else self._run_daqp
        step = solve(
            hessian * self._hessian_scales, gradient * self._gradient_scales, self._scaled_normals
        )
        if step is None or not (squared_step := float(step.dot(step))) < np.inf:
            return None
        theta = theta + (step := step * scales)
        if self._has_bounds:
            # An active bound must hold exactly, so that the check sees it.
            duals = self._duals[:size]
            np.putmask(theta, duals < 0.0, floor)
            np.putmask(theta, duals > 0.0, ceiling)
            theta = np.minimum(np.maximum(theta, floor), ceiling)
        if len(slack):
            self.multipliers = self._duals[size:] * (self._objective_scale / self._row_scales)
        scaled = theta / scales
        return ModelStep(theta, step, (squared_step / (float(scaled.dot(scaled)) or 1.0)) ** 0.5)

    def _run_daqp(self, hessian: Array, gradient: Array, rows: Array) -> Array | None:
        """Return the scaled step, and update the duals. The rows may start with the bounds'."""
        used = slice(0 if self._has_bounds else len(gradient), None)
        step, _, status, info = daqp.solve(
            *(hessian, gradient, rows, self._upper[used], self._lower[used], self._sense[used]),
            dual_start=self._duals[used],
            **DAQP_SETTINGS,
        )
        self._duals[used] = info["lam"]
        return None if status < 0 else step

    def _run_whitened(self, hessian: Array, gradient: Array, rows: Array) -> Array | None:
        """Run DAQP in the variable Lᵀ·step for LLᵀ = hessian, where the Hessian is the identity."""
        factor, info = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
        if info:
            return None
        gradient = blas.dtrsv(factor, gradient, lower=True)
        rows = blas.dtrsm(1.0, factor, rows.T, lower=True).T
        if self._has_bounds:
            rows = np.concatenate([lapack.dtrtri(factor, lower=True)[0].T, rows])
        step = self._run_daqp(np.eye(len(gradient)), gradient, rows) if len(rows) else -gradient
        return None if step is None else blas.dtrsv(factor, step, lower=True, trans=True)

    def _enter_orthant(self, theta: Array, gradient: Array) -> tuple[Array, Array]:
        """Make the ℓ1 terms linear, and return the bounds within which that is exact."""
        structure, center = self._structure, self._structure.kink_center
        assert center is not None
        descent, is_at_center = -gradient - self.multipliers.dot(self._normals), theta == center
        signs = np.copysign(structure.has_kink, np.where(is_at_center, descent, theta - center))
        for row, norm in enumerate(structure.norms, self._first_norm):
            if norm.p == 1:
                self._normals[row] = signs * norm.operator
        if structure.l1_weights is not None:
            gradient += signs * structure.l1_weights
        # A θⱼ that rests at the kink keeps its bound active, on the side of its new orthant.
        duals = self._duals[: len(theta)]
        np.copyto(duals, -signs * abs(duals), where=is_at_center & structure.has_kink)
        floor = np.where(signs > 0, np.maximum(structure.lower, center), structure.lower)
        return floor, np.where(signs < 0, np.minimum(structure.upper, center), structure.upper)

    def _scale_rows(self) -> None:
        scaled = self._normals * self.scales
        sizes = np.sqrt(np.vecdot(scaled, scaled))
        self._row_scales: Array = sizes + (sizes == 0)
        self._scaled_normals = scaled / self._row_scales[:, None]
