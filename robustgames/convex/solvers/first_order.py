"""The diagonal preconditioner and the termination rule that the first-order solvers share."""

import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.solvers.candidate import EARLY_EXIT_TOLERANCE
from robustgames.convex.solvers.secular import solve_diagonal_equation
from robustgames.data.checks import EPS, Array

# Below this many features, the dense active-set method is quicker.
MIN_FEATURE_COUNT = 200
# The check recomputes the subgradient and adds roundoff, so the iteration aims a little lower.
TARGET_ERROR = EARLY_EXIT_TOLERANCE / 4
# A relative subgradient of this size is roundoff.
MIN_SUBGRADIENT = 4 * EPS
# On dense data, a direct solver costs about this many iterations for each feature, or row.
STALL_ITERATIONS_PER_FEATURE, STALL_ITERATIONS_PER_ROW = 0.25, 3
MIN_STALL_ITERATIONS, MAX_STALL_ITERATIONS = 50, 2_000


def build_diagonal_metric(objective: NormObjective) -> Array:
    """Return a positive estimate of the Hessian's diagonal at the minimizer."""
    loss, weights = objective.loss, objective.loss.penalty_weights
    diagonal, squared_norm = loss.column_norms**2, 0.0
    if objective.has_penalty and objective.penalty_power == 4:
        w, roots = weights > 0, np.sqrt(weights[weights > 0])
        alpha = solve_diagonal_equation(
            diagonal[w] / roots**2, loss.normal_response[w] / roots, objective.weight
        )
        squared_norm = alpha / (2 * objective.weight)
    a, b = objective.compute_slopes(loss.response_norm**2 or 1.0, squared_norm)
    metric: Array = a * diagonal + b * weights
    return np.where(metric > 0, metric, metric.max() or 1.0)


class ProgressMonitor:
    """Stops when the error bound is met, or when the subgradient no longer shrinks.

    Progress means a tenfold decrease within about the time that a direct solver would take.
    """

    def __init__(self, objective: NormObjective) -> None:
        self._objective, loss = objective, objective.loss
        count = (
            np.inf
            if loss.is_operator
            else min(
                STALL_ITERATIONS_PER_FEATURE * loss.size, STALL_ITERATIONS_PER_ROW * len(loss.b)
            )
        )
        self._max_stall_count = min(max(count, MIN_STALL_ITERATIONS), MAX_STALL_ITERATIONS)
        self._milestone, self._stall_count = np.inf, 0
        self._threshold = 1e3 * TARGET_ERROR

    def should_stop(
        self, theta: Array, subgradient: Array, metric: Array, a: float, b: float
    ) -> bool:
        """Record an iterate, with the objective's slopes a and b there."""
        norm, size = subgradient.dot(subgradient / metric) ** 0.5, theta.dot(theta * metric) ** 0.5
        self._stall_count += 1
        if norm < self._milestone:
            self._milestone, self._stall_count = norm / 10, 0
        if not norm > MIN_SUBGRADIENT * size or self._stall_count > self._max_stall_count:
            return True
        if norm > self._threshold * size:
            return False
        moduli = self._objective.compute_convexity_moduli(a, b)[1]
        error = (subgradient.dot(subgradient / moduli) / moduli.min()) ** 0.5 / compute_norm(theta)
        # The bound is proportional to the subgradient, which says when to compute it again.
        self._threshold = norm / size * TARGET_ERROR / error if error < np.inf else 0.0
        return bool(error <= TARGET_ERROR)
