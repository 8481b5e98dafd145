"""Eq. 7 for one learner, as a function of its attackable coefficients alone.

Let X̃ be the rows after an attack on the others, LLᵀ = λI + Σⱼwⱼwⱼᵀ over the others, w = Lu and
s = ‖u‖². The attacked prediction is (X̃θ + sz)/(1 + s). The free coefficients do not change s, so
least squares eliminates them, which leaves

    cost = Σ weight(s)·(Ku − y + s·gap)²

over three groups of rows: attacked rows and clean rows, both without what the free coefficients
can explain, and a row for each free coefficient, which must fit both at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.data.checks import EPS, Array
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.exact.data import RotatedData
from robustgames.regression.parameters import AttackParameters
from robustgames.regression.results import ModelProfile

# A cost is a sum of hundreds of squares, so it has about this relative roundoff.
VALUE_ROUNDOFF = 1e-13
# The relative error of one residual, or of one entry of K.
ENTRY_ROUNDOFF = 8 * EPS


class CostDerivatives(NamedTuple):
    """The cost at a point, its gradient and its Hessian."""

    value: float
    gradient: Array
    hessian: Array


@dataclass(frozen=True, eq=False)
class ResponseCost:
    """The cost against fixed opponents. The methods on values also take a u in each row.

    Attributes:
        data: The learner's data.
        attack_prob: β.
        L: The matrix with w = Lu.
        K: The rows of all three groups.
        y: Their response.
        gap: Their coefficient of s.
        shift_directions: Vectors in u that span the rows by which X̃L differs from XL.
        shift_residuals: Vectors that span the columns of that difference, one in each row.
    """

    data: RotatedData
    attack_prob: float
    L: Array
    K: Array
    y: Array
    gap: Array
    shift_directions: Array
    shift_residuals: Array

    @classmethod
    def from_opponents(
        cls, data: RotatedData, others: ModelProfile, parameters: AttackParameters
    ) -> ResponseCost:
        (_, attack_prob, attack_cost), learner, count = parameters, data.learner, data.free_count
        costs = ProfileCosts(learner, others)
        residuals, attack = data.rotation @ costs.target_residuals, costs.build_attack(attack_cost)
        shifts = attack.compute_feature_shifts(residuals) @ data.basis
        W = data.extract_w(others.thetas) * np.sqrt(others.counts)[:, None]
        L = np.linalg.qr(np.vstack([W, attack_cost**0.5 * np.eye(W.shape[1])]), mode="r").T
        X, y, gap = data.projected
        return cls(
            data,
            attack_prob,
            L,
            np.vstack([X + shifts[count:], X, shifts[:count]]) @ L,
            np.concatenate([y, y, np.zeros(count)]),
            np.concatenate([gap, np.zeros(len(gap)), data.gap[:count]]),
            attack.model_vectors @ W @ L,
            attack.model_vectors * attack.count_roots @ residuals[count:].T,
        )

    @property
    def attacked_rows(self) -> slice:
        return slice(0, len(self.data.y) - self.data.free_count)

    @property
    def clean_rows(self) -> slice:
        return slice(self.attacked_rows.stop, 2 * self.attacked_rows.stop)

    @property
    def free_rows(self) -> slice:
        return slice(self.clean_rows.stop, None)

    @property
    def limit_value(self) -> float:
        """The cost as u grows without bound. The attacked predictions then reach the target."""
        return compute_norm(self.gap[self.attacked_rows]) ** 2 if self.attack_prob == 1 else np.inf

    @cached_property
    def clean_svd(self) -> tuple[Array, Array, Array]:
        """The thin singular value decomposition of the clean rows."""
        return np.linalg.svd(self.K[self.clean_rows], full_matrices=False)

    def estimate_roundoff(self, value: float) -> float:
        """Return the least difference between two costs of this size that is not roundoff."""
        roundoff = self.data.residual_roundoff
        return float(VALUE_ROUNDOFF * value + roundoff * (value**0.5 + roundoff))

    def compute_weights(self, s: Any) -> tuple[Array, Array]:
        """Return each row's weight, a/(b + c(1 + s)²), and the derivative of its logarithm."""
        a, b, c = self._weight_coefficients
        factor = np.asarray(1 + s)[..., None]
        denominator = b + c * factor**2
        return a / denominator, -2 * c * factor / denominator

    def compute_value(self, u: Array) -> Any:
        s, residual = self._compute_residual(u)
        return np.vecdot(self.compute_weights(s)[0] * residual, residual)

    def compute_radial_derivative(self, u: Array) -> Any:
        """Return the derivative of the cost with respect to log‖u‖."""
        s, residual = self._compute_residual(u)
        weights, log_slopes = self.compute_weights(s)
        change = u @ self.K.T + s[..., None] * (2 * self.gap + log_slopes * residual)
        return 2 * np.vecdot(weights * residual, change)

    def compute_derivatives(self, u: Array) -> CostDerivatives:
        (s, residual), K, gap = self._compute_residual(u), self.K, self.gap
        weights, log_slopes = self.compute_weights(s)
        weighted, curvatures = weights * residual, 2 * log_slopes**2 + log_slopes / (1 + s)
        # The first and second partial derivatives with respect to s.
        first = weighted @ (2 * gap + log_slopes * residual)
        second = weighted @ (4 * log_slopes * gap + curvatures * residual) + 2 * weights @ gap**2
        mixed = np.outer(4 * (log_slopes * weighted + weights * gap) @ K + 2 * second * u, u)
        hessian = 2 * (K.T * weights) @ K + 2 * first * np.eye(len(u)) + mixed + mixed.T
        return CostDerivatives(
            float(weighted @ residual), 2 * weighted @ K + 2 * first * u, hessian
        )

    def compute_gap_gradient(self, u: Array) -> Array:
        """Return the gradient's change when the residual moves by ``gap``, as it does with s."""
        weighted = self.compute_weights(u @ u)[0] * self.gap
        return np.asarray(2 * weighted @ self.K + 4 * (weighted @ self.gap) * u)

    def compute_gradient_roundoff(self, u: Array) -> Array:
        """Return the change in the gradient from each independent rounding error, as columns."""
        s, residual = self._compute_residual(u)
        weights, log_slopes = self.compute_weights(s)
        term_sizes = abs(self.K) @ abs(u) + abs(self.y) + s * abs(self.gap)
        term_sizes += self.data.measure_prediction_terms(self.L @ u)
        jacobian = self.K.T + 2 * np.outer(u, self.gap + log_slopes * residual)
        column_norms = np.linalg.norm(self.K * np.sqrt(weights)[:, None], axis=0)
        from_columns = np.diag(column_norms * self.compute_value(u) ** 0.5)
        return ENTRY_ROUNDOFF * np.hstack([jacobian * (weights * term_sizes), from_columns])

    def recover_models(self, u: Array) -> tuple[Array, Array]:
        """Return θ and the intercept."""
        (s, residual), beta = self._compute_residual(u), self.attack_prob
        share = beta / (beta + (1 - beta) * (1 + s[..., None]) ** 2)
        return self.data.recover_models(u @ self.L.T, -share * residual[..., self.free_rows])

    def _compute_residual(self, u: Array) -> tuple[Any, Array]:
        """Return s and Ku − y + s·gap."""
        s = np.vecdot(u, u)
        return s, u @ self.K.T - self.y + s[..., None] * self.gap

    @cached_property
    def _weight_coefficients(self) -> Array:
        """a, b and c for each row."""
        beta, clean, row_count = self.attack_prob, 1 - self.attack_prob, self.attacked_rows.stop
        groups = np.array([[beta, clean, beta * clean], [0, 1, beta], [1, 0, clean]], dtype=float)
        return np.repeat(groups, [row_count, row_count, self.data.free_count], axis=1)
