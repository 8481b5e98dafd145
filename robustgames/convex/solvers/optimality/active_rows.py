"""How far θ must move for the active constraints to hold exactly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from robustgames.data.checks import EPS, Array

# Past this many active rows, their dense Gram matrix costs more than the conic check.
MAX_ACTIVE_ROWS = 2_000
# Past this condition number, the Gram matrix no longer shows how nearly dependent the rows are.
MAX_ROW_CONDITION = 1e12


class ActiveRows(NamedTuple):
    """Linearized equations in θ. For a batch of θ, each array has another leading axis.

    Attributes:
        normals: Their gradients, of shape (k, d).
        slack: Their right sides less their values, of shape (k,).
        roundoff: A bound on the error in ``slack``.
        kink_margins: If they hold θ at kinks, how far each multiplier is from its bound. With such
            bounds, equations may be dependent without making θ sensitive.
    """

    normals: Array
    slack: Array
    roundoff: Array
    kink_margins: Array | None = None

    def find_coefficient_margins(self) -> Array:
        """For each θⱼ that a kink holds alone, return the force that would release it, or zero."""
        if self.kink_margins is None:
            return np.zeros(self.normals.shape[-1])
        is_single = (np.count_nonzero(self.normals, axis=1) == 1) & (self.slack == 0)
        margins: Array = (abs(self.normals) * (self.kink_margins * is_single)[:, None]).max(axis=0)
        return margins

    @classmethod
    def build_unmeasurable(cls, theta: Array) -> ActiveRows:
        """Return an equation that no finite move satisfies."""
        ones = np.ones((*theta.shape[:-1], 1))
        return cls(0 * theta[..., None, :], ones, ones)


def measure_row_defects(parts: Sequence[ActiveRows], compliance: Array) -> Any:
    """Return the length of the least move that cancels the slack, plus the effect of roundoff.

    Args:
        parts: The equations.
        compliance: The inverse of the Hessian's diagonal, with zeros for the θⱼ that are held.
    """
    normals, slack, roundoff, margins = parts[0]
    if len(parts) > 1:
        normals, slack, roundoff = map(
            np.concatenate, zip(*(part[:3] for part in parts), strict=True)
        )
    is_batch, count = compliance.ndim > 1, slack.shape[-1]
    if count == 1 and margins is None:
        length = (abs(slack) + roundoff) / np.sqrt(np.matvec(normals * normals, compliance))
        return length if is_batch else length[0]
    is_kink = np.repeat(
        [part.kink_margins is not None for part in parts], [part.slack.shape[-1] for part in parts]
    )
    scaled = normals * np.sqrt(compliance)[..., None, :]
    roots = np.sqrt(np.vecdot(scaled, scaled))
    # A kink among held coefficients cannot move, and needs no move if it holds up to roundoff.
    roots[(roots == 0) & is_kink & (abs(slack) <= roundoff)] = np.inf
    scaled /= (roots + (roots == 0))[..., None]
    # The shift makes dependent rows give a huge length, and no exception.
    shifts = np.where(is_kink, 2 / MAX_ROW_CONDITION, count * 4 * EPS)
    inverse = np.linalg.inv(scaled @ scaled.mT + np.diag(shifts))
    growth, slack = abs(inverse.diagonal(axis1=-2, axis2=-1)), slack / roots
    growth = np.where(growth < MAX_ROW_CONDITION, growth, np.inf)
    move = abs(np.vecdot(slack, np.matvec(inverse, slack), keepdims=is_batch)) ** 0.5
    return move + np.vecdot(growth, (roundoff / roots) ** 2, keepdims=is_batch) ** 0.5
