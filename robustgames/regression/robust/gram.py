"""Robust regression against an ``UncertaintySet``, which needs only the summary of the rows."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.objective import NormObjective, declare_penalized_part
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers.candidate import SolveOptions, SolverResult
from robustgames.convex.solvers.dispatch import minimize_problem
from robustgames.data.checks import Array
from robustgames.errors import InputError
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.penalty import evaluate_penalty
from robustgames.regression.results import LinearModel, Solution
from robustgames.regression.robust.consistency import (
    CLOSED_FORM_TOLERANCE,
    check_closed_forms,
    draw_dense_points,
    measure_violation,
)
from robustgames.regression.robust.limits import ScaledMoments, check_semidefinite_size
from robustgames.regression.robust.penalized_root import minimize_penalized_square
from robustgames.regression.robust.reach import ReachFunction
from robustgames.regression.robust.rescaled import RescaledProblem
from robustgames.regression.solutions import build_quartic_solution, build_solution
from robustgames.uncertainty import Frobenius, UncertaintySet


@dataclass(frozen=True)
class GramAdversary:
    """The worst cases of one learner's models, and their minimization."""

    learner: RegressionLearner
    reach: ReachFunction

    @classmethod
    def from_uncertainty(
        cls, learner: RegressionLearner, uncertainty: UncertaintySet
    ) -> GramAdversary:
        """Match the set to the learner's columns, or raise ``InputError`` if it does not fit."""
        bound = uncertainty.bind_features(learner.names, learner.attackable)
        size = int(np.count_nonzero(learner.attackable))
        reach = ReachFunction(bound if size else Frobenius(0), size)
        if not (reach.has_reach and reach.has_direction):
            subject = f"{uncertainty!r}, which does not define both reach and direction,"
            check_semidefinite_size(size, subject, "Define them.")
        if not reach.has_reach:
            reach.fixed_set  # noqa: B018 - Refuses limits from which no reach can be derived.
        return cls(learner, reach)

    def build_cvxpy_problem(self) -> cp.Problem:
        model = self.learner.declare_model()
        with CVXPY_LOCK:
            worst: cp.Expression = cp.sum_squares(model.residual)
            constraints: list[cp.Constraint] = []
            if model.scaled_coefficients is not None:
                reach, constraints = self.reach.declare_reach(model.scaled_coefficients)
                # The square of a convex function is DCP only if CVXPY sees that it is nonnegative.
                reach = reach if reach.is_nonneg() else cp.pos(reach)
                worst = (
                    worst + cp.square(reach)
                    if self.reach.uncertainty.has_zero_mean
                    else cp.square(cp.norm(model.residual) + reach)
                )
            objective = worst if model.penalty is None else worst + model.penalty
            return cp.Problem(cp.Minimize(objective), model.constraints + constraints)

    def solve_problem(
        self, options: SolveOptions, start: SolverResult | None
    ) -> tuple[Solution, SolverResult]:
        """Return the solution, and the result from which a similar problem can start."""
        learner, loss, objective = self.learner, self.learner.loss, self._objective[0]
        declaration = learner.build_declaration()
        if not self.reach.uncertainty.is_builtin:
            for w in draw_dense_points(self.reach.size, loss.natural_size):
                check_closed_forms(self.reach, w)
        if objective.loss_power == 2:
            result = minimize_problem(ConvexProblem(objective, declaration), options, start)
            solution = build_quartic_solution(learner, objective, declaration, result, options.tol)
            return solution, result

        def minimize_root(weight: float, start: SolverResult | None) -> tuple[SolverResult, float]:
            problem = ConvexProblem(objective, self._add_reach(declaration, weight))
            result = minimize_problem(problem, options, start)
            reach = self.reach.compute_reach(self._get_scaled_coefficients(result.theta))
            return result, compute_norm(loss.compute_residual(result.theta)) + reach

        penalty, ridge_penalty = 0.0, np.nan
        if learner.penalty is None:
            result, root = minimize_root(0.0, start)
        else:
            result, root = minimize_penalized_square(
                minimize_root, loss.response_norm or 1.0, options.tol
            )
            penalty = evaluate_penalty(declaration, result.theta, result.variable_values)
        w = self._get_scaled_coefficients(result.theta)
        self._check_closed_forms(w)
        if not self.reach.has_reach:
            self.reach.fixed_set.check_independence([w])
            result = result._replace(duals=result.duals[: len(declaration.expressions[1])])
        if objective.has_penalty and learner.penalty is None and learner.metric is None:
            residual = loss.compute_residual(result.theta)
            with np.errstate(all="ignore"):
                a, b = objective.compute_slopes(residual.dot(residual), w.dot(w))
                ridge_penalty = b / a
        # The root of the worst case was minimized, so its multipliers need the chain rule.
        scaled = result._replace(duals=[_scale_dual(dual, 2 * root) for dual in result.duals])
        return build_solution(
            learner, scaled, options.tol, root * root + penalty, ridge_penalty
        ), result

    def compute_worst_case(self, model: LinearModel) -> float:
        residual_norm, w = self._measure_model(model)
        self._check_closed_forms(w)
        reach = self.reach.compute_reach(w)
        if self.reach.uncertainty.has_zero_mean:
            return residual_norm**2 + reach**2
        return (residual_norm + reach) ** 2

    def build_inner_problem(self, model: LinearModel) -> cp.Problem:
        """Return the maximization of ‖r‖² + 2‖r‖ v·w + wᵀGw over the moments of ``limits``."""
        residual_norm, w = self._measure_model(model)
        check_semidefinite_size(len(w), "inner_problem", "Use worst_case.")
        with CVXPY_LOCK:
            if not len(w):
                return RescaledProblem(cp.Maximize(residual_norm**2), [], 1.0)
            uncertainty, reach = self.reach.uncertainty, self.reach.compute_reach(w)
            units = self.reach.estimate_units(w)
            G, v, constraints = ScaledMoments.from_units(uncertainty, w, units)
            if uncertainty.has_zero_mean:
                constraints.append(v / units == 0)
            loss = residual_norm**2 + 2 * residual_norm * (v @ w) + w @ G @ w
            return RescaledProblem(cp.Maximize(loss), constraints, reach * (residual_norm + reach))

    def compute_disturbance(self, theta: Array, residual: Array, weights: Array) -> Array:
        """Return Δ = UF, for the worst factor F and orthonormal columns U that start with −r."""
        learner, w = self.learner, self.learner.compute_scaled_coefficients(theta)
        self._check_closed_forms(w)
        factor = self.reach.find_worst_factor(w)
        if len(factor) > 1 and measure_violation(self.reach, factor[0], w) <= CLOSED_FORM_TOLERANCE:
            factor = factor[:1]
        if not (weights * residual).any():
            residual = np.ones(len(residual))  # Every direction is as bad.
        columns = -residual[:, None] / np.sqrt(weights.dot(residual**2))
        if len(factor) > 1:
            columns = _complete_basis(columns, weights, len(factor))
        shifts, disturbance = columns @ factor, np.zeros((len(residual), len(theta)))
        metric = learner.metric
        disturbance[:, learner.attackable] = (
            shifts if metric is None else metric.convert_shifts(shifts)
        )
        return disturbance

    @cached_property
    def _objective(self) -> tuple[NormObjective, Array | None]:
        """The smooth term and, if the rest is Σⱼ weightsⱼ|xⱼ|, those weights."""
        loss, uncertainty = self.learner.loss, self.reach.uncertainty
        root = NormObjective(loss, 0.0, loss_power=1, penalty_power=2)
        if not uncertainty.is_builtin:
            return root, None
        built, weights = uncertainty.build_objective(loss), np.zeros(loss.size)
        if isinstance(built, NormObjective):
            return built if built.has_penalty else NormObjective(loss, 0.0), weights
        weights[loss.penalty_weights > 0] = built
        weights *= np.sqrt(loss.penalty_weights)
        return root if weights.any() else NormObjective(loss, 0.0), weights

    def _add_reach(self, declaration: Declaration, penalty_weight: float) -> Declaration:
        """Return the declaration with its penalty weighted, and any reach that is not smooth."""
        weights, declare_original = self._objective[1], declaration.declare_penalty
        is_smooth = weights is not None and not weights.any()
        if is_smooth and declare_original is None:
            return declaration

        @cache
        def declare_reach(x: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
            w = declare_penalized_part(x, self.learner.loss.penalty_weights)
            return (cp.Constant(0), []) if is_smooth else self.reach.declare_reach(w)

        def declare_constraints(x: cp.Variable) -> list[cp.Constraint]:
            return declaration.declare_constraints(x) + declare_reach(x)[1]

        def declare_penalty(x: cp.Variable) -> cp.Expression:
            reach = declare_reach(x)[0]
            return (
                reach if declare_original is None else reach + penalty_weight * declare_original(x)
            )

        structure = None
        if weights is not None and (structure := declaration.structure) is not None:
            if structure.l1_weights is not None:
                weights = weights + penalty_weight * structure.l1_weights
            structure = replace(structure, l1_weights=weights)
        return replace(
            declaration,
            declare_constraints=declare_constraints,
            declare_penalty=declare_penalty,
            known_structure=structure,
        )

    def _check_closed_forms(self, w: Array) -> None:
        if not self.reach.uncertainty.is_builtin:
            check_closed_forms(self.reach, w)

    def _get_scaled_coefficients(self, x: Array) -> Array:
        return self.learner.compute_scaled_coefficients(x[: self.learner.size])

    def _measure_model(self, model: LinearModel) -> tuple[float, Array]:
        """Return ‖r‖ and w."""
        residual = ProfileCosts(
            self.learner, self.learner.read_profile("model", model, 1)
        ).residuals
        return compute_norm(residual[:, 0]), self._get_scaled_coefficients(model.theta)


def _complete_basis(first: Array, weights: Array, count: int) -> Array:
    """Return ``count`` columns, from ``first`` on, that are orthonormal under the weights."""
    rows = np.flatnonzero(weights)
    if len(rows) < count:
        raise InputError(
            f"The worst disturbance has rank {count}, but X has only {len(rows)} rows of positive "
            "weight. Pass more rows."
        )
    roots, columns = np.sqrt(weights[rows, None]), np.zeros((len(weights), count))
    basis = np.linalg.qr(np.hstack([roots * first[rows], np.eye(len(rows), count - 1)])).Q
    columns[rows, 1:], columns[:, :1] = basis[:, 1:] / roots, first
    return columns


def _scale_dual(dual: Any, factor: float) -> Any:
    """Scale a constraint's dual, which may be None or a list of arrays."""
    if isinstance(dual, list | tuple):
        return [_scale_dual(part, factor) for part in dual]
    return None if dual is None else factor * dual
