"""The ridge path, from a singular value decomposition (SVD) that respects each column's size.

Without constraints, every objective is minimized by ridge regression at some penalty α.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, hypot, log
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.optimize import brentq

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.dependencies import find_dependencies
from robustgames.convex.program.least_squares import MIN_RELATIVE_VARIATION, LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers import cholesky
from robustgames.convex.solvers.candidate import NO_MULTIPLIERS, Candidate, SolverResult
from robustgames.convex.solvers.secular import STEP_TOLERANCE, solve_diagonal_equation
from robustgames.data.checks import EPS, Array

# The eigenvectors of a Gram matrix with this condition number are accurate to 1e-12.
MAX_EIGH_CONDITION = 1e4
# Past this ratio of column norms, the usual SVD loses too many digits of the smallest column.
MAX_SVD_NORM_RATIO = 1e3
# A start needs the ridge penalty only within about a factor of two.
START_TOLERANCE = 1.0
# This far beyond the squared singular values, in log α, θ(α) equals its limit to roundoff.
LOG_PENALTY_MARGIN = 80


def accepts_problem(problem: ConvexProblem) -> bool:
    return problem.is_unconstrained and (
        problem.has_conic_form or not problem.objective.loss.is_operator
    )


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    yield Candidate(minimize_on_path(problem.objective), "ridge path", NO_MULTIPLIERS)


def minimize_unconstrained(objective: NormObjective, tol: float = STEP_TOLERANCE) -> Array:
    """Return the unconstrained minimizer by the quickest direct method, unchecked."""
    objective = objective.to_dense()
    theta = (
        cholesky.minimize_quartic(objective, tol=tol)
        if cholesky.accepts_objective(objective)
        else None
    )
    return minimize_on_path(objective) if theta is None else theta


def estimate_minimizer(objective: NormObjective) -> Array:
    """Return a rough unconstrained minimizer, as a start that constraints will move anyway."""
    objective, loss = objective.to_dense(), objective.loss.dense_loss
    if objective.loss_power == 2 or not loss.is_well_conditioned:
        return minimize_unconstrained(objective, START_TOLERANCE)
    theta = lapack.dposv(loss.gram, loss.normal_response)[1]
    if objective.has_penalty and (squared_norm := theta.dot(theta * loss.penalty_weights)):
        a, b = objective.compute_slopes(loss.response_norm**2 / 2, squared_norm)
        shifted = loss.gram + np.diag(b / a * loss.penalty_weights)
        theta = lapack.dposv(shifted, loss.normal_response)[1]
    return np.asarray(theta)


def minimize_on_path(objective: NormObjective) -> Array:
    """Return the unconstrained minimizer of least norm, with a row for each weight of an array."""
    loss = objective.loss.dense_loss
    if not objective.has_penalty:
        return SingularValues.from_matrix(
            loss.A, loss.column_norms, loss.stored_norms
        ).solve_system(loss.b)
    path = RidgePath(loss)
    return path.compute_coefficients(path.find_penalty(objective))


@dataclass(frozen=True)
class SingularValues:
    """A = left·diag(values)·rightᵀ, without the singular values that are only roundoff."""

    left: Array
    values: Array
    right: Array

    @classmethod
    def from_matrix(cls, A: Array, column_norms: Array, stored_norms: Array) -> SingularValues:
        """Decompose A. The norms are those of ``LeastSquares``."""
        is_tall = len(A) >= A.shape[1]
        tall = A if is_tall else A.T
        squares, short, info = lapack.dsyevd(tall.T @ tall)
        roundoff = (MIN_RELATIVE_VARIATION * compute_norm(stored_norms)) ** 2
        if (
            not info
            and squares.min(initial=np.inf) > squares.max(initial=0) / MAX_EIGH_CONDITION + roundoff
        ):
            values = np.sqrt(squares)
            long = tall @ (short / values)
            return cls(long, values, short) if is_tall else cls(short, values, long)
        basis, dependent, C = find_dependencies(A, column_norms, stored_norms).exchange_columns()
        # With LLᵀ = I + CCᵀ, the columns of [I; Cᵀ]L⁻ᵀ are an orthonormal basis of A's row space.
        # In order of decreasing norm, A[:, basis] L adds only smaller columns to each column.
        order = np.argsort(-column_norms[basis])
        basis, C = basis[order], C[order]
        L = np.linalg.cholesky(np.eye(len(basis)) + C @ C.T)
        norms = column_norms[basis]
        if norms.max(initial=0) > MAX_SVD_NORM_RATIO * norms.min(initial=np.inf):
            # The Jacobi SVD with job 2 keeps its relative accuracy under any scaling.
            values, left, rotation, work, _, _ = lapack.dgejsv(A[:, basis] @ L, joba=2)
            values = values * (work[0] / work[1])
        else:
            left, values, transposed = np.linalg.svd(A[:, basis] @ L, full_matrices=False)
            rotation = transposed.T
        right = np.empty((A.shape[1], len(basis)))
        right[basis] = solve_triangular(L, rotation, trans="T", lower=True)
        right[dependent] = C.T @ right[basis]
        return cls(left, values, right)

    def solve_system(self, b: Array) -> Array:
        """Return the least-squares solution of least norm, for b or for each of its columns."""
        solution: Array = (self.right / self.values) @ (self.left.T @ b)
        return solution


class RidgePath:
    """θ(α), the minimizer of ‖b − Aθ‖² + α‖w‖² of least norm."""

    def __init__(self, loss: LeastSquares) -> None:
        self._loss = loss = loss.dense_loss
        roots, b = np.sqrt(loss.penalty_weights), loss.b
        self._base = np.zeros(loss.size)
        if (roots == 1).all():
            svd = SingularValues.from_matrix(loss.A, loss.column_norms, loss.stored_norms)
            self._directions = svd.right
        else:
            # The unpenalized coefficients explain what they can, and w fits the remainder.
            free, w = roots == 0, roots > 0
            norms = np.array([loss.column_norms, loss.stored_norms])
            first = SingularValues.from_matrix(loss.A[:, free], *norms[:, free])
            A = loss.A[:, w] / roots[w]
            explained = first.solve_system(A)
            norms = norms[:, w] / roots[w] + norms[:, free] @ abs(explained)
            svd = SingularValues.from_matrix(A - first.left @ (first.left.T @ A), *norms)
            self._directions = np.empty((loss.size, len(svd.values)))
            self._directions[w], self._directions[free] = (
                svd.right / roots[w, None],
                -explained @ svd.right,
            )
            self._base[free] = first.solve_system(b)
            b = loss.compute_residual(self._base)
        self._values, self._squares, self._response = svd.values, svd.values**2, b.dot(svd.left)

    def compute_coefficients(self, alpha: float | Array) -> Array:
        """Return θ(α), with a row for each α of an array."""
        shifted = self._squares + (np.reshape(alpha, (-1, 1)) if np.ndim(alpha) else alpha)
        theta: Array = (self._values * self._response / shifted).dot(
            self._directions.T
        ) + self._base
        return theta

    def find_penalty(self, objective: NormObjective) -> Any:
        """Return the α at which θ(α) minimizes the objective. It is 0 or ∞ at a kink."""
        if (objective.loss_power, objective.penalty_power) == (2, 4):
            return solve_diagonal_equation(
                self._squares, self._values * self._response, objective.weight
            )
        if not self._response.any():
            return np.inf
        unexplained = compute_norm(self._loss.compute_residual(self.compute_coefficients(0.0)))

        def compute_log_ratio(log_alpha: float) -> float:
            """Return log(b/(aα)) for the objective's slopes a and b at θ(α)."""
            alpha = exp(log_alpha)
            shrunk = self._response / (self._squares + alpha)
            residual_norm = hypot(alpha * compute_norm(shrunk), unexplained)
            a, b = objective.compute_slopes(
                residual_norm**2, compute_norm(shrunk * self._values) ** 2
            )
            return log(b / a / alpha)

        lower = log(self._squares.min()) - LOG_PENALTY_MARGIN / 2
        upper = log(self._squares.max()) + LOG_PENALTY_MARGIN
        if compute_log_ratio(lower) <= 0:
            return 0.0
        if compute_log_ratio(upper) >= 0:
            return np.inf
        return exp(brentq(compute_log_ratio, lower, upper, xtol=4 * EPS, maxiter=500))
