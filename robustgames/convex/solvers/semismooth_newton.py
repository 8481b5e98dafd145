"""Semismooth Newton's method on the KKT conditions, which refines an approximate solution.

On linear constraints a full step is the primal-dual active-set method, which changes many rows at
once but can cycle. Steps that stop at the first change follow a piecewise linear path instead,
along which every residual shrinks by the same factor.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robustgames.convex.program.cone_program import ConeProgram, PrimalDualPoint
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.convex.program.operator import OperatorLinearization
from robustgames.convex.solvers.kkt import REGULARIZATION, KKTSystem
from robustgames.data.checks import EPS, Array, Mask

MAX_STEPS = 100
# Full steps are abandoned after this many that give no new least residual.
MAX_UNPRODUCTIVE_STEPS = 10
# A few hundred units of roundoff, which is what a long sum leaves.
BACKWARD_TOLERANCE = 1e-13
# Convergence is quadratic, so a relative step this short leaves only roundoff.
STEP_TOLERANCE = 1e-7
# Along a flat direction the steps never get short, and roundoff can keep a residual above the
# tolerance. So the iteration also ends after this many steps that do not halve a small residual.
MAX_STALLED_STEPS, STALL_TOLERANCE = 3, 1e-10
# Far from a solution, a proximal term in proportion to the residual keeps the steps short along
# directions that the active constraints leave free, and still allows quadratic convergence.
MAX_DAMPING = 1e-3
# Steps this parallel, with a ratio in this range, are taken for a geometric series.
MIN_COSINE, MIN_RATIO, MAX_RATIO = 0.99, 0.4, 0.9
# What a step leaves of a value that it cancels is the bias of the regularization.
CANCELLATION_TOLERANCE = 100 * REGULARIZATION
# Random slacks and multipliers of this size keep rows from changing at the same step length.
TIE_PERTURBATION = 1e-7
# A scaled slack has size 1, so a curved cone's linearization holds over about this distance.
MAX_CURVED_STEP = 0.5


@np.errstate(all="ignore")
def refine_point(
    program: ConeProgram,
    linearize_operator: Callable[[PrimalDualPoint], OperatorLinearization],
    start: PrimalDualPoint,
    *,
    multiplier_matrix: MatrixEntries | None = None,
    slack: Array | None = None,
    follow_path: bool = False,
    is_rough: bool = False,
) -> tuple[PrimalDualPoint, float]:
    """Iterate until the backward error is roundoff after a short step, or no longer decreases.

    Args:
        program: G, h and K.
        linearize_operator: Returns F and its Jacobian at a point.
        start: A point near the solution.
        multiplier_matrix: B in F(x) = Bᵀy, which is G by default.
        slack: An estimate of G x + h that is complementary to ``start.y``, if one is known.
        follow_path: Whether each step stops at the first inequality that changes its activity.
        is_rough: Whether to stop when a small residual grows again, as it can along a flat
            direction of a curved cone.

    Returns:
        The converged iterate or else the one of least backward error, and that error.
    """
    point, best, history = (
        start,
        start,
        _History(program.cones.is_inequality, np.zeros(len(start.x))),
    )
    for iteration in range(MAX_STEPS):
        operator = linearize_operator(point)
        system = KKTSystem(program, operator, point, slack, multiplier_matrix)
        if follow_path and not iteration:
            system = KKTSystem(program, operator, *_break_ties(system, point), multiplier_matrix)
        if history.record_iterate(system):
            best = PrimalDualPoint(point.x, system.multipliers * system.multiplier_scales)
        if history.has_converged or (history.is_unproductive and not follow_path):
            break
        error = system.backward_error
        if is_rough and history.least_error <= STALL_TOLERANCE < error:
            break
        damping = 0.0 if follow_path or error <= BACKWARD_TOLERANCE else min(error, MAX_DAMPING)
        if not (
            error < np.inf
            and (solve := system.factorize_matrix(system.projection_jacobian, damping))
        ):
            break
        step = solve(system.dual_residual[:, None], system.primal_residual[:, None])
        dx, ds, dy = (part[:, 0] for part in step)
        relative = dx / np.maximum(operator.variable_scales, abs(point.x))
        length = (
            _find_first_breakpoint(system, ds - dy)
            if follow_path
            else _extrapolate_steps(history.step, relative)
        )
        history.step = relative
        point = PrimalDualPoint(
            _add_step(point.x, length * dx, system.variable_sizes),
            _add_step(system.multipliers, length * dy, 0.0) * system.multiplier_scales,
        )
        slack = (system.slack + length * ds) * system.row_scales
    return best, history.least_error


@dataclass
class _History:
    """What the termination rule remembers.

    Attributes:
        is_inactive: The inactive rows of the last iterate.
        step: The last Newton step, relative to the variables' sizes.
        least_error: The backward error of the best iterate.
        has_converged: Whether the error is roundoff after a short step that changed no row's
            activity, or has been small and steady for ``MAX_STALLED_STEPS``.
    """

    is_inactive: Mask
    step: Array
    least_error: float = np.inf
    has_converged: bool = False
    _stall_count: int = 0
    _unproductive_count: int = 0

    @property
    def is_unproductive(self) -> bool:
        return self._unproductive_count > MAX_UNPRODUCTIVE_STEPS

    def record_iterate(self, system: KKTSystem) -> bool:
        """Update the state, and return whether this iterate is the best so far."""
        error, is_inactive = system.backward_error, system.projection_jacobian.diagonal == 1
        is_stalled = self.least_error / 2 <= max(error, BACKWARD_TOLERANCE) <= STALL_TOLERANCE
        self._stall_count = self._stall_count + 1 if is_stalled else 0
        is_stable = self.least_error < np.inf and bool(abs(self.step).max() <= STEP_TOLERANCE)
        is_stable = is_stable and np.array_equal(is_inactive, self.is_inactive)
        is_exact = is_stable and error <= BACKWARD_TOLERANCE
        self.has_converged = is_exact or self._stall_count >= MAX_STALLED_STEPS
        self.is_inactive, self._unproductive_count = is_inactive, self._unproductive_count + 1
        if is_best := error <= max(self.least_error, BACKWARD_TOLERANCE):
            self.least_error, self._unproductive_count = error, 0
        return is_best


def _extrapolate_steps(previous: Array, step: Array) -> float:
    """Return the step length that sums a geometric series of steps, or 1 if they form none.

    At a root of multiplicity m, such as that of x³ ≤ t at zero, the ratio is (m − 1)/m.
    """
    product, squared_norm = previous.dot(step), previous.dot(previous)
    is_parallel = product > MIN_COSINE * (squared_norm * step.dot(step)) ** 0.5
    ratio = product / squared_norm if is_parallel else 0.0
    return float(1 / (1 - ratio)) if MIN_RATIO < ratio < MAX_RATIO else 1.0


def _add_step(values: Array, step: Array, sizes: Array | float) -> Array:
    """Return the sum, with exact zeros where it cancels. The next step restores a true value."""
    total = values + step
    return np.where(abs(total) <= CANCELLATION_TOLERANCE * abs(values) + EPS * sizes, 0.0, total)


def _break_ties(system: KKTSystem, point: PrimalDualPoint) -> tuple[PrimalDualPoint, Array]:
    """Return the point and its slack, with each inequality moved away from its breakpoint."""
    shifts = np.random.default_rng(0).uniform(0.5, 1, len(system.v)) * TIE_PERTURBATION
    shifts *= system.cones.is_inequality
    y = (system.multipliers + shifts * (system.v <= 0)) * system.multiplier_scales
    return PrimalDualPoint(point.x, y), (system.slack + shifts * (system.v > 0)) * system.row_scales


def _find_first_breakpoint(system: KKTSystem, dv: Array) -> float:
    """Return the step length just past the first inequality that changes its activity, or 1."""
    v, end = system.v, system.v + dv
    crosses = system.cones.is_inequality & ((v > 0) != (end > 0)) & (abs(end) > BACKWARD_TOLERANCE)
    lengths = (abs(v[crosses]) * (1 + TIE_PERTURBATION) + EPS**2) / abs(dv[crosses])
    is_curved = ~(system.cones.is_inequality | system.cones.is_equality)
    return min(lengths.min(initial=1), MAX_CURVED_STEP / abs(dv[is_curved]).max(initial=EPS))
