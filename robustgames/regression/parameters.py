"""The attack that the learners face, and the weights of the penalties that follow from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from robustgames.data.checks import check_integer, check_scalar
from robustgames.errors import InputError
from robustgames.regression.metric import AttackCostLike, read_attack_cost

# The solvers square the coupling, which must not overflow.
MAX_COUPLING = 1e150


class AttackParameters(NamedTuple):
    """n, β and λ. For a cost that differs among features, λ is 1 and the learner has a metric."""

    n_learners: int
    attack_prob: float
    attack_cost: float

    @classmethod
    def from_arguments(
        cls, n_learners: object, attack_prob: object, attack_cost: AttackCostLike
    ) -> AttackParameters:
        return cls(
            _check_count(n_learners), _check_probability(attack_prob), _check_cost(attack_cost)
        )

    def apply_setting(self, setting: Mapping[str, Any]) -> AttackParameters:
        """Return the parameters with the values that a sweep's setting gives to any of them."""
        n, beta, cost = self
        return AttackParameters(
            _check_count(setting["n_learners"]) if "n_learners" in setting else n,
            _check_probability(setting["attack_prob"]) if "attack_prob" in setting else beta,
            _check_cost(setting["attack_cost"]) if "attack_cost" in setting else cost,
        )

    def compute_coupling(self, squared_gap: float) -> float:
        """Return k = β‖z − y‖²/λ², the weight of (wᵢ·wⱼ)² in Eq. 11."""
        k = self.attack_prob * squared_gap / self.attack_cost / self.attack_cost
        if not k < MAX_COUPLING:
            raise InputError(
                f"attack_cost={self.attack_cost:g} is so small that the penalty overflows: "
                f"β‖z − y‖²/λ² is {k:.1e}, but must be below {MAX_COUPLING:g}."
            )
        return k


def _check_count(value: object) -> int:
    return check_integer("n_learners", value)


def _check_probability(value: object) -> float:
    return check_scalar("attack_prob", value, at_least=0, at_most=1)


def _check_cost(value: AttackCostLike) -> float:
    return 1.0 if read_attack_cost(value) else check_scalar("attack_cost", value, above=0)


def compute_quartic_weight(coupling: float, n_learners: float) -> float:
    """Return c = k(n + 1)/2, the weight of ‖w‖⁴ in Eq. 15."""
    return coupling * (n_learners + 1) / 2
