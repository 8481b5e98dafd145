"""The users' choices, found numerically from Eq. 9 and without the game's closed forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robustgames.data.checks import Array, Mask
from robustgames.privacy import PrivacyGame
from robustgames.theorems.cache import cache_result
from robustgames.theorems.claim import NotApplicableError

# SciPy's vectorized root finder has a fixed cost of a millisecond, and a claim calls this often.
_BISECTION_STEPS, _NEWTON_STEPS = 50, 8
# A gain this close to the flat cost, in relative terms, is a tie.
_TIE_TOLERANCE = 1e-11


@dataclass(frozen=True)
class UserCosts:
    """Users who each pay as² + P/(1 + ρs) for their total noise s, and c for adding to it.

    Each array has one entry for each user, or a single entry for identical users.
    """

    a: Array
    privacy_loss: Array
    privacy_rate: Array
    noise_cost: Array

    def replace_accuracy_weight(self, a: float) -> UserCosts:
        return replace(self, a=np.full(len(self.a), a))

    def compute_cost(self, total_noise: Any) -> Array:
        """Return as² + P/(1 + ρs)."""
        privacy_cost = self.privacy_loss / (1 + self.privacy_rate * total_noise)
        return np.asarray(self.a * total_noise**2 + privacy_cost)

    @cached_property
    def optimal_noise(self) -> Array:
        """The total noise with the least cost, where s(1 + ρs)² = Pρ/2a."""
        rate, constant = self.privacy_rate, self.privacy_loss * self.privacy_rate / (2 * self.a)
        noise = np.fmin(constant, np.cbrt(constant / rate**2))  # At most four times the root.
        for _ in range(_NEWTON_STEPS):  # The left side is convex, so the iterates fall to the root.
            growth = rate * noise
            noise = (constant / (1 + growth) + 2 * growth * noise) / (1 + 3 * growth)
        return np.asarray(noise)

    def compute_gain(self, noise: Any) -> Array:
        """Return what raising the total from ``noise`` saves, in a form without cancellation."""
        best, rate = np.maximum(self.optimal_noise, noise), self.privacy_rate
        privacy_slope = self.privacy_loss * rate / (1 + rate * noise) / (1 + rate * best)
        return np.asarray((best - noise) * (privacy_slope - self.a * (best + noise)))

    def compute_thresholds(self) -> Array:
        """Return the least σ_L at which each user has no reason to perturb."""
        return _bisect(lambda noise: self.compute_gain(noise) > self.noise_cost, self.optimal_noise)

    def compute_total_noise(self, noise: Any, learner_costs: UserCosts) -> Array:
        """Return each user's total noise at σ_L = ``noise``, with ties broken for the learner."""
        best = np.maximum(self.optimal_noise, noise)
        above, below = 1 + _TIE_TOLERANCE, 1 - _TIE_TOLERANCE
        strictly_prefers = self.compute_gain(noise * above) > self.noise_cost * above
        weakly_prefers = self.compute_gain(noise * below) >= self.noise_cost * below
        helps_learner = learner_costs.compute_cost(best) < learner_costs.compute_cost(noise)
        return np.asarray(
            np.where(strictly_prefers | (weakly_prefers & helps_learner), best, noise)
        )


@cache_result
def build_user_costs(game: PrivacyGame) -> UserCosts:
    if game.privacy_curve is not None:
        raise NotApplicableError("The privacy curve is not the paper's.")
    users = game.users
    a = users.accuracy_weight / (users.count * game.regularization) ** 2
    columns = a, users.privacy_loss, users.privacy_rate, users.noise_cost
    size = 1 if users.identical else users.count
    return UserCosts(*(np.broadcast_to(column, size) for column in columns))


@cache_result
def build_learner_costs(game: PrivacyGame) -> UserCosts:
    """Return the users' costs with the learner's accuracy weight. Eq. 8 takes their mean."""
    b = game.learner.accuracy_weight / game.users.count / game.regularization**2
    return build_user_costs(game).replace_accuracy_weight(b)


def _bisect(is_below_root: Callable[[Array], Mask], upper: Array) -> Array:
    lower, width = np.zeros(len(upper)), upper
    for _ in range(_BISECTION_STEPS):
        width = width / 2
        lower += width * is_below_root(lower + width)
    return lower
