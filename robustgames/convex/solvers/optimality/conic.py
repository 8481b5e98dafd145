"""The optimality check of a primal-dual point, which accepts or rejects every conic answer.

It takes only the problem and the point. Its scales and its active set come from those, never from
the solver. It measures two things:

- The *backward error*: each KKT residual relative to the terms of its own row or column. This
  needs no factorization and no rank decision.
- The *forward error*: how far the residuals, and the roundoff in the data, move the solution.
"""

from functools import cache
from math import sqrt
from typing import NamedTuple

import numpy as np

from robustgames.convex.program.cone_program import ConeProgram, PrimalDualPoint
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.convex.program.operator import OperatorLinearization
from robustgames.convex.solvers.kkt import KKTSystem
from robustgames.data.checks import EPS, Array

# With four Gaussian samples, the chance of understating a norm tenfold is 2e-4.
ROUNDOFF_SAMPLE_COUNT = 4
# A scaled multiplier below this could have either sign, so its row is not relied on.
MULTIPLIER_TOLERANCE = 1e-12
# Below this backward error, a better split into slack and multipliers would change nothing.
REPROJECTION_THRESHOLD = 1e-11


class KKTErrors(NamedTuple):
    """The errors of a point with n variables.

    Attributes:
        backward_error: The largest relative KKT residual.
        correction: The Newton step to the exact solution, of shape (n,). It is infinite if the
            Newton matrix is singular.
        roundoff: Samples of how far roundoff moves x, of shape (n, samples). They are divided so
            that the Frobenius norm of any rows, or of any linear image, estimates that error.
    """

    backward_error: float
    correction: Array
    roundoff: Array


@cache
def _draw_normal_samples(row_count: int) -> Array:
    samples = np.random.default_rng(0).standard_normal((row_count, ROUNDOFF_SAMPLE_COUNT))
    samples.flags.writeable = False
    return samples


def sample_roundoff(row_count: int, offset: int = 0) -> Array:
    """Return fixed random relative errors of shape (row_count, samples), from row ``offset`` on."""
    table = _draw_normal_samples(1 << (offset + row_count).bit_length())
    return table[offset : offset + row_count] * (EPS / sqrt(ROUNDOFF_SAMPLE_COUNT))


@np.errstate(all="ignore")
def check_kkt_conditions(
    program: ConeProgram,
    operator: OperatorLinearization,
    point: PrimalDualPoint,
    *,
    multiplier_matrix: MatrixEntries | None = None,
    operator_roundoff: Array | None = None,
    is_strictly_monotone: bool = True,
) -> KKTErrors:
    """Measure how well a point satisfies F(x) = Bᵀy, G x + h ∈ K, y ∈ K* and complementarity.

    Args:
        program: G, h and K.
        operator: F at ``point.x``.
        point: The candidate.
        multiplier_matrix: B, which is G by default.
        operator_roundoff: Samples of the roundoff in F, from ``sample_roundoff``. By default
            each entry of F has an independent error in proportion to its terms.
        is_strictly_monotone: Whether F alone determines the variables of interest. If so, the
            estimate does not rely on a constraint whose multiplier is near zero.
    """
    system = KKTSystem(program, operator, point, multiplier_matrix=multiplier_matrix)
    if system.backward_error > REPROJECTION_THRESHOLD and not program.cones.is_polyhedral:
        # Roundoff in G x + h has moved y within its cone, which swamps any tiny entry of y.
        slack = system.slack * system.row_scales
        reprojected = KKTSystem(program, operator, point, slack, multiplier_matrix)
        system = min(system, reprojected, key=lambda each: each.backward_error)
    jacobian, variable_count = system.projection_jacobian, len(point.x)
    has_weak_force = False
    if is_strictly_monotone:
        is_weak = program.cones.is_inequality & (system.multipliers < MULTIPLIER_TOLERANCE)
        has_weak_force = bool(system.multipliers[is_weak].any())
        jacobian = jacobian._replace(diagonal=np.where(is_weak, 1.0, jacobian.diagonal))
    samples = sample_roundoff(2 * variable_count + program.row_count, offset=2 * variable_count)
    if operator_roundoff is None:
        operator_roundoff = samples[:variable_count] * operator.term_sizes[:, None]
    relative_roundoff = EPS if operator.sums_exactly else 1.0
    multiplier_roundoff = samples[-variable_count:] * (
        relative_roundoff * system.multiplier_terms[:, None]
    )
    dual_roundoff = (operator_roundoff + multiplier_roundoff) / system.column_scales[:, None]
    if (compute_step := system.factorize_matrix(jacobian)) is None:
        return KKTErrors(system.backward_error, np.full(variable_count, np.inf), 0 * dual_roundoff)
    steps = compute_step(
        np.column_stack([system.dual_residual, dual_roundoff]),
        np.column_stack([system.primal_residual, samples[variable_count:-variable_count]]),
    ).x
    correction = steps[:, 0]
    if has_weak_force and (compute_step := system.factorize_matrix(system.projection_jacobian)):
        # A weak row still transmits its force, which may be a residual of an auxiliary variable.
        residuals = system.dual_residual[:, None], system.primal_residual[:, None]
        curved = slice(None) if operator.curved_indices is None else operator.curved_indices
        correction = max(
            correction,
            compute_step(*residuals).x[:, 0],
            key=lambda step: abs(step / operator.variable_scales)[curved].max(initial=0),
        )
    return KKTErrors(system.backward_error, correction, steps[:, 1:])
