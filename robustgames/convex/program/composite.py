"""Constraints and penalties that are sums of simple convex functions of affine maps of θ.

Each term is a function of u = matrix @ θ + offset, so it needs no auxiliary variable. The matrix
may be sparse.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import scipy.sparse

from robustgames.convex.dcp.derivatives_functions import ScalarFunction
from robustgames.convex.dcp.derivatives_matrices import convert_matrix, scale_matrix
from robustgames.convex.linalg import Indices
from robustgames.convex.program.structure import Structure
from robustgames.data.checks import Array

# An argument below this share of its terms is taken to be at a kink.
KINK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class ConvexTerm(ABC):
    """A convex function of u = matrix @ θ + offset."""

    matrix: Any
    offset: Array

    def compute_argument(self, theta: Array) -> Array:
        u: Array = self.matrix.dot(theta) + self.offset
        return u

    @cached_property
    def transpose(self) -> Any:
        return self.matrix.T

    @abstractmethod
    def compute_value(self, u: Array) -> float:
        """Return the value, which is NaN or infinite outside the domain."""

    def compute_weighted_gram(self, weights: Array) -> Array:
        """Return matrixᵀ diag(weights) matrix, as a dense matrix."""
        gram: Array = convert_matrix(
            self.transpose @ scale_matrix(self.matrix, weights), dense=True
        )
        return gram


@dataclass(frozen=True, eq=False)
class SmoothTerm(ConvexTerm):
    """A term with a continuous gradient."""

    @abstractmethod
    def compute_derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        """Return the summands of the value, the gradient in u, and the Hessian's diagonal part."""

    def compute_value(self, u: Array) -> float:
        return float(self.compute_derivatives(u)[0].sum())

    def compute_hessian(self, values: Array, slopes: Array, curvatures: Array) -> Array:
        """Return the Hessian in θ, from the results of ``compute_derivatives``."""
        return self.compute_weighted_gram(curvatures)

    def _compute_gradient_square(self, slopes: Array) -> Array:
        gradient: Array = self.transpose.dot(slopes)
        return gradient[:, None] * gradient


@dataclass(frozen=True, eq=False)
class SeparableSum(SmoothTerm):
    """Σᵢ weightsᵢ φ(uᵢ; parameter)."""

    weights: Array
    function: ScalarFunction
    parameter: Any = 0.0

    def compute_derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        if self.function.has_positive_domain:
            u = np.where(u > 0, u, np.nan)
        values, slopes, curvatures = self.function.differentiate(u, self.parameter)
        return values * self.weights, slopes * self.weights, curvatures * self.weights


@dataclass(frozen=True, eq=False)
class LogSumExp(SmoothTerm):
    """weight·log Σᵢ exp(uᵢ), for a positive weight."""

    weight: float

    def compute_derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        exponentials = np.exp(u - (largest := u.max()))
        slopes = exponentials * (self.weight / (total := exponentials.sum()))
        return self.weight * np.array([largest, np.log(total)]), slopes, slopes

    def compute_hessian(self, values: Array, slopes: Array, curvatures: Array) -> Array:
        square = self._compute_gradient_square(slopes)
        return self.compute_weighted_gram(curvatures) - square / self.weight


@dataclass(frozen=True, eq=False)
class PowerMean(SmoothTerm):
    """weight·(Σᵢ sharesᵢ|uᵢ|^p)^(1/p), which for p = 0 is the geometric mean.

    For p < 1 the mean is concave, its weight is negative, and u must be positive.
    """

    weight: float
    p: float
    shares: Array | float = 1.0

    def compute_derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        p, sizes = self.p, abs(u) if self.p > 1 else np.where(u > 0, u, np.nan)
        if p:
            unit = sizes.max() if p > 0 else sizes.min()
            mean = unit * (self.shares * (sizes / (unit or 1.0)) ** p).sum() ** (1 / p)
        else:
            mean = np.exp((self.shares * np.log(sizes)).sum())
        ratios, weights = sizes / mean, self.weight * self.shares
        slopes = weights * np.copysign(ratios ** (p - 1), u)
        return np.array([self.weight * mean]), slopes, weights * (p - 1) / mean * ratios ** (p - 2)

    def compute_hessian(self, values: Array, slopes: Array, curvatures: Array) -> Array:
        square = self._compute_gradient_square(slopes)
        return self.compute_weighted_gram(curvatures) - square * ((self.p - 1) / values)


@dataclass(frozen=True, eq=False)
class QuadraticForm(SmoothTerm):
    """uᵀPu, for a symmetric positive semidefinite P."""

    P: Any

    def compute_derivatives(self, u: Array) -> tuple[Array, Array, Array]:
        image, magnitudes = self.P.dot(u), abs(self.P).dot(abs(u)).dot(abs(u))
        # The first two summands cancel, and show the check how much the products do.
        return np.array([magnitudes, -magnitudes, u.dot(image)]), 2 * image, np.zeros(len(u))

    def compute_hessian(self, values: Array, slopes: Array, curvatures: Array) -> Array:
        return 2 * np.asarray(convert_matrix(self.transpose @ self.P @ self.matrix, dense=True))


@dataclass(frozen=True, eq=False)
class NormSum(ConvexTerm):
    """Σ‖u_g‖₂ over groups of consecutive entries. That is the maximum of v·u with each ‖v_g‖ ≤ 1.

    Attributes:
        starts: The first entry of each group, or None if each entry is a group.
        dual_sum: If given, the *duals* v must also add up to this, and ``starts`` is None. The term
            is then the minimum over a *level* τ of Σᵢ|uᵢ − τ| + dual_sum·τ. With
            dual_sum = 2k − len(u), that is twice the sum of the k largest uᵢ, less Σᵢuᵢ.
    """

    starts: Indices | None = None
    dual_sum: float | None = None

    @cached_property
    def _group_indices(self) -> Indices:
        assert self.starts is not None
        return np.arange(len(self.starts)).repeat(np.diff(self.starts, append=len(self.offset)))

    def sum_groups(self, values: Array) -> Array:
        """Return, for each entry, the sum of the values in its group."""
        if self.starts is None:
            return values
        return np.add.reduceat(values, self.starts)[self._group_indices]

    def compute_norms(self, values: Array) -> Array:
        """Return, for each entry, the norm of the values in its group."""
        return abs(values) if self.starts is None else np.sqrt(self.sum_groups(values * values))

    def find_level(self, u: Array) -> int | None:
        """Return the index of an entry that is a minimizing τ, or None if the term has no level."""
        if self.dual_sum is None:
            return None
        rank = len(u) - ceil((self.dual_sum + len(u)) / 2)
        return int(np.argpartition(u, rank)[rank])

    def compute_value(self, u: Array) -> float:
        if self.dual_sum is not None:
            level = u[self.find_level(u)]
            return float(abs(u - level).sum() + self.dual_sum * level)
        return float(
            self.compute_norms(u)[slice(None) if self.starts is None else self.starts].sum()
        )

    def compute_hessian(self, weights: Array, left: Array, right: Array) -> Array:
        """Return the Hessian in θ, if each group's in u is weight·(I − (lrᵀ + rlᵀ)/2)."""
        if self.starts is None:
            return self.compute_weighted_gram(weights * (1 - left * right))
        product = self._combine_rows(weights * left / 2).T @ self._combine_rows(right)
        product = convert_matrix(product, dense=True)
        return np.asarray(self.compute_weighted_gram(weights) - product - product.T)

    def _combine_rows(self, coefficients: Array) -> Any:
        """Return, for each group, the sum of its rows of the matrix times their coefficients."""
        assert self.starts is not None
        if isinstance(self.matrix, np.ndarray):
            return np.add.reduceat(self.matrix * coefficients[:, None], self.starts)
        count = len(coefficients)
        entries = coefficients, np.arange(count), np.append(self.starts, count)
        return scipy.sparse.csr_array(entries) @ self.matrix


@dataclass(frozen=True, eq=False)
class ConvexSum:
    """The function linear·θ + constant + Σ terms."""

    linear: Array
    constant: float
    terms: tuple[ConvexTerm, ...]

    def compute_value(self, theta: Array) -> float:
        values = (term.compute_value(term.compute_argument(theta)) for term in self.terms)
        return float(sum(values, self.linear.dot(theta) + self.constant))

    def compute_hessian(self, theta: Array) -> Array:
        """Return the Hessian along the directions that stay on each kink."""
        hessian = np.zeros((len(theta), len(theta)))
        for term in self.terms:
            u = term.compute_argument(theta)
            if isinstance(term, SmoothTerm):
                hessian += term.compute_hessian(*term.compute_derivatives(u))
            elif isinstance(term, NormSum) and term.starts is not None:
                norms = term.compute_norms(u)
                weights = 1 / np.where(norms > KINK_TOLERANCE * norms.max(), norms, np.inf)
                hessian += term.compute_hessian(weights, weights * u, weights * u)
        return hessian


@dataclass(frozen=True, eq=False)
class Composite:
    """A ``Structure``, the constraints limitᵢ(θ) ≤ 0, and a penalty.

    Its multipliers are those of the structure, and then one for each limit.

    Attributes:
        structure: The other constraints, and any ℓ1 penalty.
        limits: The functions that must be nonpositive.
        positions: The index of each limit among all the declared constraints.
        penalty: A function that is added to the objective, or None.
    """

    structure: Structure
    limits: tuple[ConvexSum, ...] = ()
    positions: tuple[int, ...] = ()
    penalty: ConvexSum | None = None

    @property
    def functions(self) -> tuple[ConvexSum, ...]:
        """The limits, and then the penalty."""
        return self.limits if self.penalty is None else (*self.limits, self.penalty)

    def split_duals(self, bound_multipliers: Array, multipliers: Array) -> list[Any]:
        """Return the dual of each declared constraint, as ``Structure.split_duals`` does."""
        count = len(multipliers) - len(self.limits)
        duals = self.structure.split_duals(bound_multipliers, multipliers[:count])
        for position, multiplier in zip(self.positions, multipliers[count:].tolist(), strict=True):
            duals.insert(position, multiplier)
        return duals
