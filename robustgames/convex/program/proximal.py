"""Proximal operators of structures in a diagonal metric. With no penalty they are projections."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.convex.program.structure import Structure
from robustgames.data.checks import EPS, Array

# Maps (v, metric) to the minimizer of ½‖θ − v‖²_metric plus the structure, and its multipliers.
type ProximalOperator = Callable[[Array, Array], tuple[Array, Array]]

# A bracket grows by this factor. After this many steps it has passed any finite multiplier.
BRACKET_GROWTH, MAX_BRACKET_STEPS = 16, 40


def build_proximal_operator(structure: Structure) -> ProximalOperator | None:
    """Return the operator if it takes O(d log d) time.

    That holds for a chain of order constraints, and for bounds and an ℓ1 penalty with at most one
    linear row or norm ball.
    """
    if len(structure.right_side) > 1:
        return _build_isotonic_operator(structure)
    has_matrix = any(norm.operator.ndim > 1 for norm in structure.norms)
    if has_matrix or (structure.has_kinks and structure.kink_center is None):
        return None
    return _SeparableOperator(structure)


class _SeparableOperator:
    """For a fixed multiplier the coordinates separate, so one scalar root suffices."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._row = np.ones(1) @ structure.matrix if structure.rows else None
        self._multiplier, self._change = 0.0, 0.0

    def __call__(self, v: Array, metric: Array) -> tuple[Array, Array]:
        structure = self._structure
        if not len(structure.right_side):
            return self._minimize_lagrangian(0.0, v, metric), structure.right_side

        # The root finder evaluates the bracket's ends again, and its last point is the answer.
        points: dict[float, tuple[Array, float]] = {}

        def compute_excess(multiplier: float) -> float:
            if multiplier not in points:
                theta = self._minimize_lagrangian(multiplier, v, metric)
                points[multiplier] = theta, self._measure_excess(theta)
            return points[multiplier][1]

        multiplier = self._find_multiplier(compute_excess, abs(v * metric).max() or 1.0)
        self._multiplier, self._change = multiplier, abs(multiplier - self._multiplier)
        compute_excess(multiplier)
        return points[multiplier][0], np.array([multiplier])

    def _measure_excess(self, theta: Array) -> float:
        if self._row is not None:
            return float(self._row.dot(theta) - self._structure.right_side[0])
        norm = self._structure.norms[0]
        u = norm.compute_argument(theta)
        return float(abs(u).sum() if norm.p == 1 else compute_norm(u)) - norm.radius

    def _find_multiplier(self, compute_excess: Callable[[float], float], scale: float) -> float:
        """Return the root of a nonincreasing function, starting from the last one."""
        least = -np.inf if self._structure.is_equality[0] else 0.0
        inner, width = self._multiplier, self._change or abs(self._multiplier) or scale
        sign = np.sign(compute_excess(inner))
        for _ in range(MAX_BRACKET_STEPS):
            if (outer := max(inner + sign * width, least)) == inner:
                break
            if sign * compute_excess(outer) <= 0:
                return float(brentq(compute_excess, inner, outer, xtol=EPS * width, disp=False))
            inner, width = outer, BRACKET_GROWTH * width
        return inner

    def _minimize_lagrangian(self, multiplier: float, v: Array, metric: Array) -> Array:
        structure, thresholds = self._structure, self._structure.l1_weights
        if self._row is not None:
            v = v - multiplier * self._row / metric
        for norm in structure.norms:
            if norm.p == 1:
                thresholds = multiplier * norm.operator + (0 if thresholds is None else thresholds)
            else:
                curvature = multiplier / norm.radius * norm.operator
                v, metric = (
                    (metric * v + curvature * norm.center) / (metric + curvature),
                    metric + curvature,
                )
        if thresholds is not None and structure.kink_center is not None:
            width = thresholds / metric
            v = np.minimum(np.maximum(v - width, structure.kink_center), v + width)
        return structure.clip_to_bounds(v)


def _build_isotonic_operator(structure: Structure) -> ProximalOperator | None:
    """Return the operator if the rows are ±(θⱼ − θⱼ₊₁) ≤ 0 for each j, with nothing else."""
    if structure.norms or structure.has_bounds or structure.has_kinks:
        return None
    if len(structure.right_side) != structure.size - 1 or structure.right_side.any():
        return None
    rows, columns, values = MatrixEntries.from_matrix(structure.matrix)
    if len(values) != 2 * structure.size - 2 or structure.is_equality.any():
        return None
    sign = values[0] * (1 if columns[0] == rows[0] else -1)
    expected = np.where(columns == rows, sign, np.where(columns == rows + 1, -sign, 0))
    if not np.array_equal(values, expected):
        return None

    def project_point(v: Array, metric: Array) -> tuple[Array, Array]:
        theta = isotonic_regression(v, weights=metric, increasing=bool(sign > 0)).x
        multipliers = (metric * (v - theta)).cumsum()[:-1] / sign
        return theta, multipliers * (theta[1:] == theta[:-1])

    return project_point
