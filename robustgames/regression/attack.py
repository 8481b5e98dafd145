"""The attacker's best response (Tong et al., Lemma 1), and its effect on the predictions.

Let W hold the learners' attackable coefficients as columns, and let E hold their target residuals
z − prediction. By Eq. 6 the attacker moves X by E Wᵀ(λI + WWᵀ)⁻¹. Through the SVD of W, that needs
no matrix larger than W, and stays accurate when λ is tiny beside ‖w‖².
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.data.checks import EPS, Array, Mask
from robustgames.regression.metric import AttackMetric
from robustgames.regression.results import ModelProfile

# A singular value this far below the largest is roundoff, as for learners who play the same model.
RANK_TOLERANCE = 4 * EPS


def compute_attack_shares(squared_values: Array, cost: Array | float) -> tuple[Array, Array]:
    """Return the shares of a target residual that the attack removes and leaves (Eq. 6).

    They apply along a singular vector of W with this squared singular value, which is n‖w‖² if all
    n learners play w.
    """
    total = cost + squared_values
    return squared_values / total, cost / total


def compute_expected_loss(attack_prob: Array | float, attacked: Array, clean: Array) -> Array:
    """Return Eq. 7, given the losses on the attacked and on the clean rows."""
    return attack_prob * attacked + (1 - attack_prob) * clean


@dataclass(frozen=True)
class OptimalAttack:
    """The best response to a profile. Each method takes E, with one column for each model.

    Attributes:
        cost: λ.
        metric: The cost for each feature or as a matrix, if there is one. Then W holds F·θ.
        count_roots: The square root of the number of learners who play each model.
        feature_vectors: The left singular vectors of W·diag(count_roots).
        singular_values: Its nonzero singular values.
        model_vectors: Its right singular vectors, as rows.
    """

    cost: float
    metric: AttackMetric | None
    count_roots: Array
    feature_vectors: Array
    singular_values: Array
    model_vectors: Array

    @classmethod
    def from_profile(
        cls,
        profile: ModelProfile,
        attackable: Mask,
        cost: float,
        metric: AttackMetric | None = None,
    ) -> OptimalAttack:
        roots, W = np.sqrt(profile.counts), profile.thetas[:, attackable]
        W = W if metric is None else metric.scale_coefficients(W)
        left, values, right = np.linalg.svd(W.T * roots, full_matrices=False)
        kept = values > RANK_TOLERANCE * values.max(initial=0)
        return cls(cost, metric, roots, left[:, kept], values[kept], right[kept])

    def compute_feature_shifts(self, target_residuals: Array) -> Array:
        """Return X* − X, in the attackable columns."""
        gains = self.singular_values / (self.cost + self.singular_values**2)
        shifts: Array = self._project_residuals(target_residuals) * gains @ self.feature_vectors.T
        return shifts if self.metric is None else self.metric.convert_shifts(shifts)

    def compute_prediction_shifts(self, target_residuals: Array) -> Array:
        """Return how far each model's predictions move."""
        shares, _ = compute_attack_shares(self.singular_values**2, self.cost)
        shifts = self._project_residuals(target_residuals) * shares @ self.model_vectors
        return np.asarray(shifts / self.count_roots)

    def compute_least_cost(self, target_residuals: Array) -> float:
        """Return the least value of Eq. 4."""
        projected = self._project_residuals(target_residuals)
        unreachable = target_residuals * self.count_roots - projected @ self.model_vectors
        _, shares = compute_attack_shares(self.singular_values**2, self.cost)
        return float(np.sum(projected**2 * shares) + np.sum(unreachable**2))

    def _project_residuals(self, target_residuals: Array) -> Array:
        return np.asarray(target_residuals * self.count_roots @ self.model_vectors.T)


def build_attack_problem(
    profile: ModelProfile, attackable: Mask, cost: float | AttackMetric, X: Array, z: Array
) -> cp.Problem:
    """Return Eq. 4: minimize Σᵢ‖X′θᵢ − z‖² + λ‖X′ − X‖², with the protected columns fixed."""
    with CVXPY_LOCK:
        attacked = cp.Variable(X.shape, name="X_attacked")
        target_loss = sum(
            count * cp.sum_squares(attacked @ theta + intercept - z)
            for theta, intercept, count in zip(
                profile.thetas, profile.intercepts, profile.counts, strict=True
            )
        )
        protected = np.flatnonzero(~attackable)
        constraints = [attacked[:, protected] == X[:, protected]] if len(protected) else []
        if not isinstance(cost, AttackMetric):
            shift_cost = cost * cp.sum_squares(attacked - X)
        elif attackable.any():
            shift_cost = cost.declare_shift_cost((attacked - X)[:, np.flatnonzero(attackable)])
        else:
            shift_cost = 0
        return cp.Problem(cp.Minimize(target_loss + shift_cost), constraints)
