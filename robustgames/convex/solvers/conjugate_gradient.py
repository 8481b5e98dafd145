"""Projected nonlinear conjugate gradients (Polak–Ribière), for sparse rows or many bounds.

Each iteration takes one product with AᵀA. Along a line the objective is a polynomial of degree
four, so the exact line search needs no further product. A coefficient that a bound holds does not
move, and a step that crosses a bound is clipped and restarts the directions.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import NO_MULTIPLIERS, Candidate, SolverResult
from robustgames.convex.solvers.first_order import (
    MIN_FEATURE_COUNT,
    ProgressMonitor,
    build_diagonal_metric,
)

MAX_LINE_SEARCH_ITERATIONS = 100
LINE_SEARCH_TOLERANCE = 1e-8
# The updates of Aᵀr accumulate roundoff, so it is recomputed at this interval.
REFRESH_INTERVAL = 32


def accepts_problem(problem: ConvexProblem) -> bool:
    objective, structure = problem.objective, problem.structure
    if structure is None or structure.rows or structure.norms or structure.has_kinks:
        return False
    is_large = objective.loss.is_operator or (
        structure.has_bounds and structure.size >= MIN_FEATURE_COUNT
    )
    is_quartic = (objective.loss_power, objective.penalty_power) == (2, 4)
    return is_large and is_quartic and objective.has_penalty


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    objective, loss, structure = problem.objective, problem.objective.loss, problem.structure
    assert structure is not None
    theta = structure.clip_to_bounds(np.zeros(loss.size) if start is None else start.theta)
    normal_residual = loss.compute_normal_residual(theta) if theta.any() else loss.normal_response
    metric, monitor = build_diagonal_metric(objective), ProgressMonitor(objective)
    direction = previous = np.zeros(loss.size)
    previous_product = np.inf
    for iteration in count(1):
        gradient, a, b = objective.compute_gradient(theta, normal_residual)
        if structure.has_bounds:
            gradient *= np.where(gradient > 0, theta > structure.lower, theta < structure.upper)
        scaled = gradient / metric
        if monitor.should_stop(theta, gradient, metric, a, b):
            break
        product = scaled.dot(gradient)
        direction = max((product - scaled.dot(previous)) / previous_product, 0) * direction - scaled
        previous, previous_product = gradient, product
        image, weighted = loss.multiply_gram(direction), direction * loss.penalty_weights
        c, cross, square = objective.weight, weighted.dot(theta), weighted.dot(direction)
        curvature = 2 * image.dot(direction) + b * square + 8 * c * cross * cross
        length = _find_cubic_root(
            gradient.dot(direction), curvature, 12 * c * cross * square, 4 * c * square * square
        )
        target, normal_residual = theta + length * direction, normal_residual - length * image
        theta = structure.clip_to_bounds(target)
        if is_clipped := structure.has_bounds and np.count_nonzero(theta != target):
            previous_product = np.inf
        if is_clipped or not iteration % REFRESH_INTERVAL:
            normal_residual = loss.compute_normal_residual(theta)
    method = "projected gradient" if structure.has_bounds else "conjugate gradient"
    yield Candidate(theta, method, NO_MULTIPLIERS)


def _find_cubic_root(constant: float, linear: float, quadratic: float, cubic: float) -> float:
    """Return the root of an increasing cubic with these coefficients, by Newton's method."""
    t = np.cbrt(-constant / cubic) if linear**3 < constant**2 * cubic else 0.0
    for _ in range(MAX_LINE_SEARCH_ITERATIONS):
        step = (((cubic * t + quadratic) * t + linear) * t + constant) / (
            (3 * cubic * t + 2 * quadratic) * t + linear
        )
        t -= step
        if not abs(step) > LINE_SEARCH_TOLERANCE * abs(t):
            break
    return float(t)
