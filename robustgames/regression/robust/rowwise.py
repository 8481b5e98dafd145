"""Robust regression against a ``Rowwise`` set, which needs the rows themselves.

Let δ·θ range over the interval c ± h. The worst residual of row i is then |rᵢ − c| + h.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from robustgames.convex.linalg import Indices, compute_norm
from robustgames.convex.program.cone_program import ConeProgram, join_programs
from robustgames.convex.program.cones import ZeroCones
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.problem import Declaration
from robustgames.convex.solvers.candidate import SolveOptions, SolverResult
from robustgames.convex.solvers.rowwise import (
    RowwiseProblem,
    insert_variables,
    minimize_rowwise_loss,
)
from robustgames.data.checks import Array, Mask
from robustgames.data.columns import convert_to_dense
from robustgames.data.factor import compute_column_norms
from robustgames.data.lazy import is_dask_collection
from robustgames.data.rows import DataRows
from robustgames.data.summary import Summary
from robustgames.data.types import MatrixLike, VectorLike
from robustgames.errors import InputError, check_accuracy
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.penalty import evaluate_penalty
from robustgames.regression.results import LinearModel, Solution
from robustgames.regression.robust.rescaled import RescaledProblem, declare_normalized
from robustgames.regression.robust.row_set import RowSet
from robustgames.regression.solutions import build_solution

# The solver holds about four dense copies of the rows.
MAX_ROW_ENTRIES = 50_000_000


@dataclass(frozen=True)
class WeightedRows:
    """A dense copy of the rows of positive weight, each multiplied by the root of its weight.

    Attributes:
        X: The features less their means, and then a column of ones. The shape is (m, d + 1).
        y: The response less its mean.
    """

    X: Array
    y: Array

    @classmethod
    def summarize_data(
        cls, X: MatrixLike, y: VectorLike, sample_weight: VectorLike | None
    ) -> tuple[WeightedRows, Summary]:
        """Return the rows and their summary, or raise ``InputError`` if they are too many."""
        if is_dask_collection(X):
            raise InputError("Rowwise needs the rows in memory, but X is lazy. Pass X.compute().")
        rows = DataRows.from_arguments(X, y, 0.0, sample_weight)
        values, response, weights = rows.X, rows.y, rows.weights
        if values.shape[0] * values.shape[1] > MAX_ROW_ENTRIES:
            raise InputError(
                f"Rowwise keeps a dense copy of X, of at most {MAX_ROW_ENTRIES:,} entries, but X "
                f"has shape ({values.shape[0]:,}, {values.shape[1]:,})."
            )
        summary = Summary.from_arrays(X, y, 0.0, sample_weight)
        if weights is not None:
            values, response = values[weights > 0], response[weights > 0]
        matrix, response = (
            np.ones((len(response), values.shape[1] + 1)),
            response - summary.response_mean,
        )
        np.subtract(convert_to_dense(values, copy=False), summary.feature_means, out=matrix[:, :-1])
        if weights is not None:
            roots = np.sqrt(weights[weights > 0])
            matrix *= roots[:, None]
            response *= roots
        return cls(matrix, response), summary

    @property
    def root_weights(self) -> Array:
        return self.X[:, -1].copy()


@dataclass(frozen=True)
class RowwiseAdversary:
    """The worst cases of one learner's models, and their minimization."""

    learner: RegressionLearner
    row_set: RowSet
    rows: WeightedRows

    def build_cvxpy_problem(self) -> cp.Problem:
        learner, summary, roots = self.learner, self.learner.summary, self.rows.root_weights
        X = self.rows.X[:, :-1] / roots[:, None] + summary.feature_means
        y = self.rows.y / roots + summary.response_mean
        model = learner.declare_model(explicit_intercept=True)
        with CVXPY_LOCK:
            residual = cp.Constant(y, name="y") - cp.Constant(X, name="X") @ model.theta
            residual = residual if model.intercept is None else residual - model.intercept
            worst, constraints = self.row_set.support.declare_worst_residual(residual, model.theta)
            loss = cp.sum_squares(worst if (roots == 1).all() else cp.multiply(roots, worst))
            objective = loss if model.penalty is None else loss + model.penalty
            return cp.Problem(cp.Minimize(objective), model.constraints + constraints)

    def solve_problem(
        self, options: SolveOptions, start: SolverResult | None
    ) -> tuple[Solution, SolverResult]:
        """Return the solution and the solver's result. The method cannot use ``start``."""
        learner, size = self.learner, self.learner.size
        declaration = learner.build_declaration()
        problem, scales = self._build_problem(declaration)
        result = minimize_rowwise_loss(problem, scales, options)
        compiled, program = declaration.compiled, declaration.compiled.program
        x, y = result.point or (np.zeros(problem.program.variable_count), 0 * problem.program.h)
        # The declaration's auxiliary variables and its rows come last.
        declared = np.append(x[:size], x[len(x) - program.variable_count + size :])
        point = declared[: declaration.size]
        if declaration.structure is not None:
            point[:] = declaration.structure.clip_to_bounds(point)
        result = result._replace(
            theta=point.copy(),
            violation=program.compute_violation(declared),
            duals=compiled.recover_duals(y[len(y) - program.row_count :]),
        )
        if declaration.has_auxiliary_variables:
            result = result._replace(variable_values=compiled.recover_values(declared))
        value = compute_norm(problem.compute_worst_residual(x)) ** 2
        if learner.penalty is not None and result.point is not None:
            value += evaluate_penalty(declaration, point, result.variable_values)
        solution = build_solution(learner, result, np.inf, value)
        if learner.fit_intercept and not learner.takes_intercept:
            # Unlike that of least squares, the best intercept leaves a mean residual.
            u, _, c = x[problem.size - 1 : problem.size + 2]
            mean_error = u * problem.A[0, -1] / problem.row_factors[0] - c
            solution = replace(solution, intercept=solution.intercept + float(mean_error))
        advice = (
            "Loosen tol, drop nearly dependent columns, or simplify the set or the constraints."
        )
        check_accuracy(solution, solution.error, options.tol, result.method, advice, result.status)
        return solution, result

    def compute_worst_case(self, model: LinearModel) -> float:
        return compute_norm(self._disturb_own_rows(model)[0]) ** 2

    def build_inner_problem(self, model: LinearModel) -> cp.Problem:
        """Return the maximization of the loss's tangent at the worst disturbance.

        Its variables are the two disturbances that lower and that raise the prediction most.
        """
        worst, is_raised, ends = self._disturb_own_rows(model)
        slopes = -2 * worst * self.rows.root_weights
        extents = self.row_set.support.extents
        units = extents + (extents == 0)
        with CVXPY_LOCK:
            loss, constraints = cp.Constant(worst.dot(worst)), []
            for name, end, rows in (
                ("lowering", ends[0], ~is_raised),
                ("raising", ends[1], is_raised),
            ):
                delta = cp.multiply(units, cp.Variable(len(units), name=name))
                loss += slopes[rows].sum() * model.theta @ (delta - end)
                constraints += declare_normalized(self.row_set.declare_membership, delta, units)
            scale = abs(slopes).sum() * extents.dot(abs(model.theta))
            return RescaledProblem(cp.Maximize(loss), constraints, scale)

    def compute_disturbance(self, theta: Array, residual: Array, weights: Array) -> Array:
        is_raised, ends = self._choose_disturbances(theta, residual)
        return ends[is_raised.astype(np.intp)]

    def _choose_disturbances(self, theta: Array, residual: Array) -> tuple[Mask, Array]:
        """Return whether each row's prediction is raised, and the δ of least and of largest δ·θ."""
        support = self.row_set.support
        ends = np.array([support.find_maximizer(-theta), support.find_maximizer(theta)])
        return residual < ends.dot(theta).mean(), ends

    def _disturb_own_rows(self, model: LinearModel) -> tuple[Array, Mask, Array]:
        """Return the weighted residual after the worst disturbance, and that disturbance."""
        summary, roots, theta = self.learner.summary, self.rows.root_weights, model.theta
        mean_error = model.intercept + summary.feature_means.dot(theta) - summary.response_mean
        residual = (self.rows.y - self.rows.X.dot(np.append(theta, mean_error))) / roots
        is_raised, ends = self._choose_disturbances(theta, residual)
        return roots * (residual - ends.dot(theta)[is_raised.astype(np.intp)]), is_raised, ends

    def _build_problem(self, declaration: Declaration) -> tuple[RowwiseProblem, Array]:
        """Return the problem in (θ, φ, u, h, c, …), and the typical sizes of those first variables.

        u is proportional to c + intercept + x̄·θ − ȳ. Its column is as long as the longest feature,
        so that u does not dominate the relative error of θ. φ is that of ``_merge_dependencies``.
        """
        learner, summary, size = self.learner, self.learner.summary, self.learner.size
        support, root_count = self.row_set.support, summary.n_rows**0.5
        sources, is_used, equalities = self._merge_dependencies()
        A, means = (
            self.rows.X.take(np.append(sources, size), axis=1),
            summary.feature_means[sources],
        )
        norms, u_index = compute_column_norms(A), len(sources)
        norms[-1] = norms[:-1].max() or root_count
        stored_norms = norms + np.append(abs(means) * root_count, 0)
        A[:, -1] *= (unit := norms[-1] / root_count)
        A[:, np.flatnonzero(~is_used)] = 0
        own = insert_variables(support.build_interval_program(), size, u_index + 1 - size)
        program = join_programs([own, declaration.compiled.program], size)
        has_link = learner.takes_intercept or not learner.fit_intercept
        rows = np.zeros((len(equalities) + has_link, program.variable_count))
        rows[: len(equalities), :u_index], constants = equalities, np.zeros(len(rows))
        if has_link:
            rows[-1, u_index], rows[-1, u_index + 2] = -unit, 1
        if learner.takes_intercept:
            # The learner's own variable after θ is proportional to intercept + x̄·θ − ȳ.
            rows[-1, own.variable_count] = learner.loss.column_norms[size] / root_count
        elif has_link:
            rows[-1, :u_index], constants[-1] = means * is_used, -summary.response_mean
        if len(rows):
            links = ConeProgram.from_matrix(rows, constants, ZeroCones(len(rows)))
            program = join_programs([links, program], program.variable_count)

        extents, response_size = support.extents, learner.loss.response_norm / root_count or 1.0
        sensitivities = learner.loss.column_norms[:size] / root_count + extents
        scales = response_size / np.where(sensitivities > 0, sensitivities, unit)
        width = min(response_size, extents.dot(scales)) or response_size
        problem = RowwiseProblem(
            A,
            self.rows.y,
            self.rows.root_weights,
            program,
            norms,
            stored_norms,
            np.append(support.norm_weights, np.zeros(u_index + 1 - size)),
            extents.max() or unit,
        )
        return problem, np.append(scales[sources], [response_size / unit, width, width])

    def _merge_dependencies(self) -> tuple[Indices, Mask, Array]:
        """Let the rows depend on φ = θ[basis] + Cθ[dependent], if X[:, dependent] = X[:, basis] C.

        Roundoff in the rows then cannot act on the directions that only the set decides.

        Returns:
            For each entry of (θ, φ), its column of X and whether the rows depend on it. Then the
            equalities that define φ.
        """
        learner, size = self.learner, self.learner.size
        loss = LeastSquares.from_summary(learner.summary, learner.fit_intercept)
        if len(self.rows.y) <= size or loss.is_well_conditioned:
            return np.arange(size), np.ones(size, dtype=bool), np.zeros((0, size))
        dependencies = loss.dense_loss.dependencies
        is_merged = dependencies.coefficients.any(axis=1)
        merged = dependencies.basis[is_merged]
        identity, is_used = np.eye(len(merged)), np.ones(size + len(merged), dtype=bool)
        is_used[merged] = is_used[dependencies.dependent] = False
        equalities = np.zeros((len(merged), len(is_used)))
        equalities[:, merged], equalities[:, size:] = identity, -identity
        equalities[:, dependencies.dependent] = dependencies.coefficients[is_merged]
        return np.append(np.arange(size), merged), is_used, equalities
