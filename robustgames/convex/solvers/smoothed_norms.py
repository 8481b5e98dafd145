"""Primal-dual Newton steps on a sum of norms, whose kinks are smoothed less and less.

With ρ = (‖u‖² + μ²)^½, the gradient v of a smoothed norm solves ρv = u. Newton's method on that
equation, with v as an unknown, converges from much farther than on v = u/ρ, and needs no line
search. For the last steps, u is replaced by z = u + μv and ρ by max(‖z‖, μ). Then at a fixed point
v is a subgradient of the exact norm, whatever μ is.
"""

from typing import NamedTuple

import numpy as np

from robustgames.convex.program.composite import NormSum
from robustgames.data.checks import Array

# Below this relative smoothing, the kinks are known well enough for the last steps.
EXACT_SMOOTHING = 1e-3


class NormsLinearization(NamedTuple):
    """The cutting plane v·u, and what the term adds to the Lagrangian beyond that plane."""

    value: float
    normal: Array
    gradient: Array
    hessian: Array


class SmoothedNorms:
    """The model of one ``NormSum`` along an iteration.

    Args:
        term: The term.
        scales: The typical size of each θⱼ.
        duals: An estimate of v, or None.

    Attributes:
        duals: v, with each group in the unit ball.
    """

    def __init__(self, term: NormSum, scales: Array, duals: Array | None) -> None:
        self._term, self._level, self._has_duals = term, np.inf, duals is not None
        self.duals = np.zeros(len(term.offset)) if duals is None else duals
        self.set_units(scales)

    def set_units(self, scales: Array) -> None:
        """Give each group's μ the typical size of its arguments, given that of each θⱼ."""
        term, count = self._term, len(self._term.offset)
        squares = (term.matrix * term.matrix).dot(scales * scales / len(scales))
        if term.dual_sum is not None:
            squares = np.full(count, squares.mean())
        units = np.sqrt(term.sum_groups(squares) / term.sum_groups(np.ones(count)))
        self._units = units + (units == 0)

    def linearize_at(self, theta: Array, smoothing: float, multiplier: float) -> NormsLinearization:
        """Return the model at θ, where the term has this multiplier in the Lagrangian."""
        term, mu, is_exact = self._term, smoothing * self._units, smoothing <= EXACT_SMOOTHING
        u = term.compute_argument(theta)
        if term.dual_sum is not None:
            # Newton's method moves the level only while it has a force, and a kink near it.
            distances = abs((u - self._level) / mu + self.duals)
            if not multiplier or not distances.min() < (1 if is_exact else np.inf):
                self._level = float(u[term.find_level(u)])
            u -= self._level
        z = u + mu * self.duals * (term.compute_norms(u) < 2 * mu) if is_exact else u
        norms = term.compute_norms(z)
        self._weights = weights = 1 / (np.maximum(norms, mu) if is_exact else np.hypot(norms, mu))
        self._slopes = slopes = z * weights
        self._right = slopes * (norms > mu) if is_exact else slopes
        if not (multiplier and self._has_duals):
            self.duals, self._has_duals = slopes, True
        self._left = self._symmetrize_duals()
        hessian = term.compute_hessian(multiplier * weights, self._left, self._right)
        value, excess = self.duals.dot(u), slopes - self.duals
        if term.dual_sum is not None:
            # The level has no other term, so its own Newton equation eliminates it.
            curvatures = weights * (1 - self._left * self._right)
            self._shares = curvatures / (total := curvatures.sum())
            self._level_step = (slopes.sum() - term.dual_sum) / total
            value += term.dual_sum * self._level
            excess -= curvatures * self._level_step
            coupling = term.transpose.dot(self._shares)
            hessian -= (multiplier * total * coupling)[:, None] * coupling
        normal, gradient = term.transpose.dot(self.duals), term.transpose.dot(multiplier * excess)
        return NormsLinearization(value, normal, gradient, hessian)

    def _symmetrize_duals(self) -> Array:
        """Return l for which I − (lpᵀ + plᵀ)/2 can replace Newton's matrix I − vpᵀ, for p = u/ρ.

        The two agree along p, so that one step can reach a kink, unless that would be indefinite.
        """
        term, v, p = self._term, self.duals, self._right
        if term.starts is None:
            return v
        products, squares = term.sum_groups(v * p), term.sum_groups(p * p)
        parallel = p * (products / (squares + (squares == 0)))
        normal = v - parallel
        margins, sizes = abs(1 - products), term.sum_groups(normal * normal) * squares
        return parallel + 2 * np.sqrt(np.fmin(margins / sizes, 1)) * normal

    def apply_step(self, step: Array, length: float, multiplier_ratio: float) -> float:
        """Take a share of the last model's step, and return the largest change that v asked for.

        Args:
            step: The model's step in θ.
            length: The share.
            multiplier_ratio: The multiplier in ``linearize_at``, over the new one.
        """
        term, left, right = self._term, self._left, self._right
        change = term.matrix.dot(step)
        if term.dual_sum is not None:
            change -= (level_step := self._shares.dot(change) + self._level_step)
            self._level += length * level_step
        radial = left * term.sum_groups(right * change)
        if term.starts is not None:
            radial = (radial + right * term.sum_groups(left * change)) / 2
        dual_step = multiplier_ratio * (
            self._slopes - self.duals + self._weights * (change - radial)
        )
        duals = self.duals + length * dual_step
        self.duals = duals / np.maximum(term.compute_norms(duals), 1)
        return float(abs(dual_step).max())
