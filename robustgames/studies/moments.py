"""The error under attack of a model that all n learners use, from four moments.

Against identical models, the attacker's best response (Eq. 6) moves each prediction the fraction
s = n‖w‖²/(λ + n‖w‖²) of the distance to the target. With the residual r = y − prediction and the
gap g = z − y, the attacked residual is (1 − s)r − sg. That needs no SVD, so it
broadcasts over thousands of models and attacks.
"""

from typing import Any, NamedTuple

import numpy as np

from robustgames.data.checks import Array
from robustgames.data.summary import Summary
from robustgames.regression.attack import compute_attack_shares, compute_expected_loss
from robustgames.studies.costs import AttackCosts


class FittedModels(NamedTuple):
    """Linear models, each with its intercept given by its mean residual on the training rows.

    Attributes:
        thetas: The coefficients, of shape (…, features).
        mean_residuals: Of shape (…). It is zero for a least-squares intercept.
    """

    thetas: Array
    mean_residuals: Array | float = 0.0

    @classmethod
    def from_intercepts(cls, train: Summary, thetas: Array, intercepts: Array) -> FittedModels:
        return cls(thetas, train.response_mean - thetas @ train.feature_means - intercepts)


class ResidualMoments(NamedTuple):
    """The weighted means of r², rg and g², each a number or an array over models, and θ."""

    squared_residual: Any
    residual_times_gap: Any
    squared_gap: Any
    thetas: Array

    @classmethod
    def from_summary(cls, test: Summary, train: Summary, models: FittedModels) -> ResidualMoments:
        """Compute the moments on ``test`` of models fitted to ``train``."""
        rows, thetas = test.centered_rows, models.thetas
        residuals = rows.y - thetas @ rows.X.T
        feature_shift = test.feature_means - train.feature_means
        response_shift = test.response_mean - train.response_mean
        mean_residual = response_shift - thetas @ feature_shift + models.mean_residuals
        return cls(
            np.vecdot(residuals, residuals) / test.n_rows + mean_residual**2,
            residuals @ rows.gap / test.n_rows + mean_residual * test.gap_mean,
            test.squared_gap / test.n_rows,
            thetas,
        )

    @classmethod
    def from_rows(
        cls, residuals: Array, gap: Array, weights: Array | None, theta: Array
    ) -> ResidualMoments:
        """Compute the moments of one model from its residual, gap and weight on each row."""
        means = np.average([residuals**2, residuals * gap, gap**2], axis=1, weights=weights)
        return cls(means[0], means[1], means[2], theta)

    def compute_mse(self, n_learners: int, attack_prob: Array | float, costs: AttackCosts) -> Array:
        """Return the expected mean squared error. Its last axis runs over the costs."""
        total_norm = n_learners * costs.compute_squared_norms(self.thetas)
        gap_factor, residual_factor = compute_attack_shares(total_norm, costs.scales)
        attacked_mse = (
            residual_factor**2 * self.squared_residual
            - 2 * residual_factor * gap_factor * self.residual_times_gap
            + gap_factor**2 * self.squared_gap
        )
        return compute_expected_loss(
            attack_prob, np.maximum(attacked_mse, 0), self.squared_residual
        )
