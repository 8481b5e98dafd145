"""The loss ‖b − Aθ‖², with what is known about the roundoff in its data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from robustgames.convex.linalg import Indices, compute_norm
from robustgames.convex.program.dependencies import ColumnDependencies, find_dependencies
from robustgames.data.checks import EPS, Array, Mask
from robustgames.data.factor import compute_column_norms, compute_inverse_trace
from robustgames.data.sparse_rows import CenteredOperator
from robustgames.data.summary import Summary

# Below this condition number of the scaled Gram matrix, normal equations keep half the digits.
MAX_NORMAL_CONDITION = 1e8
# A column that varies by less than this share of its stored values may be only roundoff.
MIN_RELATIVE_VARIATION = 1e3 * EPS
# Near θ = 0, errors are relative to this share of the data's scale, or to 1e8 times the roundoff.
ZERO_SCALE_SHARE, ZERO_ROUNDOFF_MULTIPLE = 1e-3, 1e8


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A loss ‖r‖² for r = b − Aθ, and the norm ‖w‖² = Σⱼ penalty_weightsⱼ θⱼ² that goes with it.

    Attributes:
        A: A matrix of shape (m, d), or an operator for sparse rows.
        b: The response, of shape (m,).
        penalty_weights: The weight of each θⱼ² in ‖w‖². It is zero for a protected feature.
        column_norms: The size of the numbers that each column of A was computed from.
        stored_norms: The size of those numbers before a large offset was removed.
        roundoff_factor: How many times larger the error in A is than that of a QR factorization.
        known_curvature: If given, a vector m with AᵀA ⪰ diag(m), which saves a factorization.
        build_dense_rows: For an operator, returns a matrix and a response with the same loss.
        known_gram: AᵀA, if it is already known.
    """

    A: Any
    b: Array
    penalty_weights: Array
    column_norms: Array
    stored_norms: Array
    roundoff_factor: float = 1.0
    known_curvature: Array | None = None
    build_dense_rows: Callable[[], tuple[Array, Array]] | None = None
    known_gram: Array | None = None

    @classmethod
    def from_matrix(cls, A: Array, b: Array) -> LeastSquares:
        """Return the loss for exact data, with every coefficient penalized."""
        norms = compute_column_norms(A)
        return cls(A, b, np.ones(len(norms)), norms, norms)

    @classmethod
    def from_summary(
        cls,
        summary: Summary,
        fit_intercept: bool = True,
        penalty_weights: Mask | Array | None = None,
    ) -> LeastSquares:
        """Return a summary's loss. With an intercept, that is the loss on centered data."""
        A, b = summary.get_centered_operator()
        norms, root_count = summary.feature_norms, summary.n_rows**0.5
        loss = cls(
            A,
            b,
            np.ones(len(norms)) if penalty_weights is None else penalty_weights.astype(float),
            norms,
            norms + abs(summary.feature_means) * root_count,
            summary.roundoff_factor,
            norms * norms / summary.feature_condition if fit_intercept else None,
            summary.build_centered_matrix if isinstance(A, CenteredOperator) else None,
            summary.get_feature_gram(),
        )
        if fit_intercept:
            return loss
        return loss.append_rows(
            root_count * summary.feature_means[None], np.array([root_count * summary.response_mean])
        )

    @property
    def size(self) -> int:
        return len(self.penalty_weights)

    @property
    def is_operator(self) -> bool:
        return self.build_dense_rows is not None

    @cached_property
    def dense_loss(self) -> LeastSquares:
        """The same loss with A as a matrix."""
        if self.build_dense_rows is None:
            return self
        A, b = self.build_dense_rows()
        return replace(self, A=A, b=b, known_curvature=None, build_dense_rows=None)

    @cached_property
    def gram(self) -> Array:
        """AᵀA."""
        gram: Array = self.A.T @ self.A if self.known_gram is None else self.known_gram
        return gram

    @cached_property
    def normal_response(self) -> Array:
        """Aᵀb."""
        response: Array = self.A.T @ self.b
        return response

    @cached_property
    def response_norm(self) -> float:
        return compute_norm(self.b)

    @property
    def natural_size(self) -> float:
        """The size of a θ whose predictions are as large as b."""
        return self.response_norm / (compute_norm(self.column_norms) or 1.0) or 1.0

    @cached_property
    def curvature_bounds(self) -> Array:
        """A vector m with AᵀA ⪰ diag(m). It is zero unless the columns are well conditioned."""
        norms, bounds = self.column_norms, self.known_curvature
        if bounds is None:
            if self.is_operator or len(self.b) < self.size or not norms.all():
                return np.zeros(self.size)
            factor, info = lapack.dpotrf(self.gram / np.outer(norms, norms))
            bounds = norms * norms / (np.inf if info else compute_inverse_trace(factor))
        floors = np.maximum(
            norms * MAX_NORMAL_CONDITION**-0.5, MIN_RELATIVE_VARIATION * self.stored_norms
        )
        is_reliable = np.count_nonzero(bounds > floors * floors) == len(bounds)
        return bounds if is_reliable else np.zeros(self.size)

    @property
    def is_well_conditioned(self) -> bool:
        return not self.size or bool(self.curvature_bounds[0])

    @cached_property
    def dependencies(self) -> ColumnDependencies:
        if self.is_well_conditioned:
            empty = np.zeros((self.size, 0))
            return ColumnDependencies(np.arange(self.size), np.arange(0), empty, empty)
        return find_dependencies(self.A, self.column_norms, self.stored_norms)

    @cached_property
    def least_residual_norm(self) -> float:
        """The least ‖r‖, or zero if that is roundoff."""
        if self.is_well_conditioned:
            theta = lapack.dposv(self.gram, self.normal_response)[1]
            norm = compute_norm(self.compute_residual(theta))
        else:
            Q = np.linalg.qr(self.A[:, self.dependencies.basis]).Q
            norm = compute_norm(self.b - Q @ (self.b @ Q))
        return norm if norm > EPS * MAX_NORMAL_CONDITION**0.5 * self.response_norm else 0.0

    def compute_residual(self, theta: Array) -> Array:
        """Return r, for one θ or for each row of a matrix."""
        residual: Array = self.b - (self.A @ theta.T).T
        return residual

    @property
    def _is_gram_larger(self) -> bool:
        return self.is_operator or 2 * len(self.b) < self.size

    def multiply_gram(self, v: Array) -> Array:
        """Return AᵀAv, through the Gram matrix where that is smaller than two products with A."""
        if self._is_gram_larger:
            return np.asarray(self.A.T @ (self.A @ v))
        return np.asarray(blas.dsymv(1.0, self.gram.T, v))

    def compute_normal_residual(self, theta: Array) -> Array:
        """Return Aᵀr. Without the Gram matrix, the cancellation in r stays in A's row space."""
        if self._is_gram_larger:
            return np.asarray(self.A.T @ self.compute_residual(theta))
        return self.normal_response - self.multiply_gram(theta)

    def select_columns(self, indices: Indices) -> LeastSquares:
        """Return the loss of the given coefficients, with the others at zero."""
        vectors = self.penalty_weights, self.column_norms, self.stored_norms
        weights, norms, stored = (vector[indices] for vector in vectors)
        return LeastSquares(
            self.A[:, indices], self.b, weights, norms, stored, self.roundoff_factor
        )

    def append_rows(self, rows: Array, response: Array | None = None) -> LeastSquares:
        """Return the loss plus ‖response − rows @ θ‖², with a response of zero by default."""
        response = np.zeros(len(rows)) if response is None else response

        def build_dense_rows() -> tuple[Array, Array]:
            dense = self.dense_loss.append_rows(rows, response)
            return dense.A, dense.b

        norms = compute_column_norms(rows)
        return replace(
            self,
            A=self.A.append_rows(rows) if self.is_operator else np.concatenate([self.A, rows]),
            b=np.concatenate([self.b, response]),
            column_norms=np.hypot(self.column_norms, norms),
            stored_norms=np.hypot(self.stored_norms, norms),
            build_dense_rows=build_dense_rows if self.is_operator else None,
            known_gram=None,
        )

    def estimate_variable_scales(self, theta: Array) -> Array:
        """Return for each θⱼ the least change that would rival ‖θ‖ or the predictions' terms."""
        norms = self.column_norms
        if not norms.all():
            norms = np.where(norms > 0, norms, norms.min(initial=1, where=norms > 0))
        if not (size := compute_norm(theta)):
            return (self.response_norm or 1.0) / norms
        return np.minimum(size, compute_norm(norms * theta) / norms)

    def compute_relative_error(self, error: float, size: float, roundoff: float) -> float:
        """Return an error relative to ‖θ‖, or to the data's scale if θ is near its roundoff."""
        floor = min(ZERO_SCALE_SHARE * self.natural_size, ZERO_ROUNDOFF_MULTIPLE * roundoff)
        return error / (max(size, floor) + (size <= roundoff) * self.natural_size) + EPS
