"""The accelerated proximal gradient method (FISTA, Beck and Teboulle), with adaptive restarts.

It factors no matrix, so it suits many features on a structure with a cheap proximal operator.
"""

from collections.abc import Iterator
from math import sqrt

import numpy as np

from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.program.proximal import build_proximal_operator
from robustgames.convex.solvers.candidate import Candidate, SolverResult
from robustgames.convex.solvers.first_order import (
    MIN_FEATURE_COUNT,
    ProgressMonitor,
    build_diagonal_metric,
)

# After a step that was too long, the curvature estimate is set this far above the measured one.
CURVATURE_MARGIN = 1.3
# A long step on the quartic overstates the curvature near θ, so the estimate grows gradually.
MAX_CURVATURE_GROWTH = 10


def accepts_problem(problem: ConvexProblem) -> bool:
    objective, structure = problem.objective, problem.structure
    if structure is None or (objective.has_penalty and objective.penalty_power == 1):
        return False
    if not objective.loss.is_operator and (
        structure.is_empty or structure.size < MIN_FEATURE_COUNT
    ):
        return False
    return build_proximal_operator(structure) is not None


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    objective, loss = problem.objective, problem.objective.loss
    assert problem.structure is not None
    apply_proximal = build_proximal_operator(problem.structure)
    assert apply_proximal is not None
    metric, monitor = build_diagonal_metric(objective), ProgressMonitor(objective)
    theta = extrapolated = apply_proximal(
        np.zeros(loss.size) if start is None else start.theta, metric
    )[0]
    normal_residual = loss.compute_normal_residual(theta)
    gradient, momentum = objective.compute_gradient(theta, normal_residual)[0], 1.0
    while True:
        point, multipliers = apply_proximal(extrapolated - gradient / metric, metric)
        next_residual, step = loss.compute_normal_residual(point), point - extrapolated
        next_gradient, a, b = objective.compute_gradient(point, next_residual)
        change, weighted_step = next_gradient - gradient, metric * step
        # This is a subgradient of the whole objective at the new point.
        if monitor.should_stop(point, change - weighted_step, metric, a, b):
            break
        if (ratio := change.dot(step) / weighted_step.dot(step)) > 1:
            metric = metric * min(CURVATURE_MARGIN * ratio, MAX_CURVATURE_GROWTH)
            continue
        progress = point - theta
        if weighted_step.dot(progress) < 0:
            momentum = 1.0
        next_momentum = (1 + sqrt(1 + 4 * momentum**2)) / 2
        weight = (momentum - 1) / next_momentum
        extrapolated = point + weight * progress
        # Aᵀr is affine in θ, so it is extrapolated without a product.
        extrapolated_residual = next_residual + weight * (next_residual - normal_residual)
        gradient = objective.compute_gradient(extrapolated, extrapolated_residual)[0]
        theta, normal_residual, momentum = point, next_residual, next_momentum
    yield Candidate(point, "projected gradient", multipliers)
