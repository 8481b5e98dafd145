"""The residuals and the costs of a profile of models, on one learner's data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustgames.data.checks import Array
from robustgames.regression.attack import OptimalAttack, compute_expected_loss
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.penalty import evaluate_penalty
from robustgames.regression.results import ModelProfile


@dataclass(frozen=True)
class ProfileCosts:
    """Each result has one entry or column for each model of the profile."""

    learner: RegressionLearner
    profile: ModelProfile

    @cached_property
    def residuals(self) -> Array:
        """y − Xθ − intercept on the summary's rows: the mean first, and then the centered rows."""
        summary, profile = self.learner.summary, self.profile
        A, b = summary.get_centered_operator()
        mean = summary.response_mean - profile.thetas @ summary.feature_means - profile.intercepts
        return np.vstack([mean * summary.n_rows**0.5, b[:, None] - A @ profile.thetas.T])

    @property
    def target_residuals(self) -> Array:
        """z − Xθ − intercept, on the same rows."""
        summary = self.learner.summary
        gap = np.append(summary.gap_mean * summary.n_rows**0.5, summary.get_centered_gap())
        return self.residuals + gap[:, None]

    def build_attack(self, attack_cost: float) -> OptimalAttack:
        learner = self.learner
        return OptimalAttack.from_profile(
            self.profile, learner.attackable, attack_cost, learner.metric
        )

    def compute_penalties(self) -> Array:
        if self.learner.penalty is None:
            return np.zeros(len(self.profile.thetas))
        declaration, points = (
            self.learner.build_declaration(),
            self.learner.lift_models(self.profile),
        )
        return np.array([evaluate_penalty(declaration, x) for x in points])

    def compute_exact_costs(self, attack_prob: float, attack_cost: float) -> Array:
        """Return Eq. 7, without the penalty."""
        shifts = self.build_attack(attack_cost).compute_prediction_shifts(self.target_residuals)
        attacked, clean = (self.residuals - shifts) ** 2, self.residuals**2
        return compute_expected_loss(attack_prob, attacked.sum(axis=0), clean.sum(axis=0))

    def compute_approximate_costs(self, k: float) -> Array:
        """Return Eq. 11 plus the penalty."""
        W = self.learner.compute_scaled_coefficients(self.profile.thetas)
        attack_term = k * (W @ W.T) ** 2 @ self.profile.counts
        return np.asarray(
            np.sum(self.residuals**2, axis=0) + attack_term + self.compute_penalties()
        )
