"""The potential of a game of unequal learners, whose minimizer is the equilibrium.

Φ = Σᵢ nᵢ(‖rᵢ‖² + pᵢ)/kᵢ + ½ Σᵢⱼ nᵢnⱼ(vᵢᵀHvⱼ)² + ½ Σᵢ nᵢ(vᵢᵀHvᵢ)², where i and j run over the
learner types, pᵢ is a penalty, and V has the exposed coefficients vᵢ of ``LearnerType``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.data.checks import Array, Mask
from robustgames.regression.learner_type import LearnerType
from robustgames.regression.parameters import compute_quartic_weight
from robustgames.regression.response import build_response_objective
from robustgames.regression.results import ModelProfile


@dataclass(frozen=True, eq=False)
class Potential:
    """Φ for T learner types with d features. Arrays of shape (T, d) are in the common order.

    Attributes:
        types: The learner types.
        metric: H, of shape (d, d). It is the identity if every attack cost is one number.
        couplings: Each kᵢ in the units of H. A type with kᵢ = 0 has no ‖rᵢ‖² in Φ.
    """

    types: Sequence[LearnerType]
    metric: Array
    couplings: Array

    @cached_property
    def counts(self) -> Array:
        return np.array([each.count for each in self.types], dtype=float)

    @cached_property
    def coupled_indices(self) -> list[int]:
        """The types whose cost depends on the other types."""
        return [i for i, each in enumerate(self.types) if each.coupling]

    @cached_property
    def loss_weights(self) -> Array:
        """nᵢ/kᵢ, or zero where kᵢ = 0."""
        return self.counts / np.where(self.couplings > 0, self.couplings, np.inf)

    @cached_property
    def attackable(self) -> Mask:
        return np.array([each.learner.attackable[each.order] for each in self.types])

    def stack_coefficients(self, points: Sequence[Array]) -> Array:
        """Return each type's θ as a row, given its θ or its solver variable in its own order."""
        return np.array([x[each.order] for each, x in zip(self.types, points, strict=True)])

    def compute_costs(self, own_costs: Array, V: Array) -> Array:
        """Return the cost of one learner of each type, given its ‖r‖² plus its penalty."""
        return np.asarray(own_costs + self.couplings * ((V @ self.metric @ V.T) ** 2 @ self.counts))

    def compute_value(self, own_costs: Array, V: Array) -> float:
        """Return Φ, given each type's ‖r‖² plus its penalty."""
        U, counts = V @ self.metric, self.counts
        overlaps = U @ V.T * counts if len(V) < V.shape[1] else U.T * counts @ V
        quartic = np.vdot(overlaps, overlaps.T) + counts @ np.vecdot(U, V) ** 2
        return float(self.loss_weights @ own_costs + quartic / 2)

    def compute_quartic_gradient(self, V: Array, metric: Array) -> Array:
        """Return the gradient of Φ's terms of degree four, for H = ``metric``."""
        U, counts = V @ metric, self.counts[:, None]
        gradient = U @ ((counts * V).T @ U) + np.vecdot(U, V)[:, None] * U
        return np.asarray(2 * counts * self.attackable * gradient)

    def multiply_cross_hessian(self, V: Array, steps: Array) -> Array:
        """Return Σⱼ≠ᵢ (∂²Φ/∂θᵢ∂θⱼ) stepⱼ in row i, for ``steps`` of shape (..., T, d)."""
        U, counts, steps = V @ self.metric, self.counts[:, None], steps * self.attackable
        moments = (counts * V).T @ steps
        own = np.vecdot(U, V)[:, None] * steps + np.vecdot(U, steps)[..., None] * V
        total = U @ moments + U @ moments.mT - counts * own
        return np.asarray(2 * counts * self.attackable * (total @ self.metric))

    def build_response_objective(self, i: int, V: Array, own_count: int) -> NormObjective:
        """Return Eq. 11 of type i, against the other types and ``own_count`` of its own type."""
        own, counts = self.types[i], self.counts.copy()
        counts[i] = own_count
        others = ModelProfile(own.select_own_columns(V), np.zeros(len(V)), counts)
        return build_response_objective(own.learner, others, own.coupling)

    def build_block_objective(self, i: int, V: Array) -> NormObjective:
        """Return Eq. 15 of type i plus kᵢ Σⱼ≠ᵢ nⱼ(wⱼ·wᵢ)², which is kᵢΦ/nᵢ up to a constant."""
        own, loss = self.types[i], self.types[i].learner.loss
        if own.coupling and len(V) > 1:
            loss = self.build_response_objective(i, V, 0).loss
        return NormObjective(loss.dense_loss, compute_quartic_weight(own.coupling, own.count))
