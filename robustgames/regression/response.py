"""One learner's problem against the others: its own loss, plus a row for each opponent.

The solvers keep exactly dependent columns accurate by treating them as dependent. The opponents'
rows can make them independent but nearly singular. In that case the rows become equality
constraints on new variables t, which leaves the dependency in the loss.
"""

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy.linalg import block_diag

from robustgames.convex.dcp.substitution import Substitution
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers.candidate import EARLY_EXIT_TOLERANCE, SolveOptions, SolverResult
from robustgames.convex.solvers.dispatch import DEFAULT_OPTIONS, minimize_problem
from robustgames.data.checks import Array
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.results import ModelProfile, Solution
from robustgames.regression.solutions import build_quartic_solution


def build_response_objective(
    learner: RegressionLearner, others: ModelProfile, k: float
) -> NormObjective:
    """Return Eq. 11 as a function of one learner's x: ‖r‖² + k Σⱼ(wⱼ·w)² + k‖w‖⁴."""
    rows = learner.lift_models(others) * learner.loss.penalty_weights
    return NormObjective(learner.loss.append_rows(np.sqrt(k * others.counts)[:, None] * rows), k)


def solve_best_response(
    learner: RegressionLearner, problem: ConvexProblem, options: SolveOptions = DEFAULT_OPTIONS
) -> Solution:
    """Return the minimizer of a problem whose loss is the learner's with the opponents' rows."""
    result = minimize_response(problem, learner.loss, options=options)
    result = restrict_result(result, problem.declaration.size)
    return build_quartic_solution(
        learner, problem.objective, problem.declaration, result, options.tol
    )


def compute_regrets(learner: RegressionLearner, profile: ModelProfile, k: float) -> Array:
    """Return what a learner who plays each model would save by a best response."""
    declaration = learner.build_declaration()
    regrets = ProfileCosts(learner, profile).compute_approximate_costs(k)
    for i in range(len(regrets)):
        objective = build_response_objective(learner, profile.remove_learner(i), k)
        regrets[i] -= solve_best_response(learner, ConvexProblem(objective, declaration)).value
    return regrets


def minimize_response(
    problem: ConvexProblem,
    own_loss: LeastSquares,
    start: SolverResult | None = None,
    target_error: float = EARLY_EXIT_TOLERANCE,
    options: SolveOptions = DEFAULT_OPTIONS,
) -> SolverResult:
    """Return the result of the problem or, if that is more accurate, of ``lift_opponent_rows``.

    Args:
        problem: A problem whose loss is ``own_loss`` with rows appended.
        own_loss: The learner's loss.
        start: An earlier result of this function, whose form is kept.
        target_error: The error above which the lifted form is tried.
        options: The solver and its settings.
    """
    if start is not None and len(start.theta) > own_loss.size:
        return minimize_problem(lift_opponent_rows(problem, own_loss), options, start)
    result = minimize_problem(problem, options, start)
    if result.error <= target_error or problem.objective.loss.is_operator:
        return result
    own_loss = own_loss.dense_loss
    if problem.objective.loss is own_loss or not len(own_loss.dependencies.dependent):
        return result
    lifted = minimize_problem(lift_opponent_rows(problem, own_loss), options)
    return lifted if lifted.error < result.error else result


def lift_opponent_rows(problem: ConvexProblem, own_loss: LeastSquares) -> ConvexProblem:
    """Return the same problem in the variable (x, t). Its last constraint defines t."""
    own_loss = own_loss.dense_loss
    variable, constraints, penalty = problem.declaration.expressions
    rows = problem.objective.to_dense().loss.A[len(own_loss.b) :]
    norms, size = np.linalg.norm(rows, axis=1), own_loss.size
    norms += norms == 0
    loss = LeastSquares(
        block_diag(own_loss.A, np.diag(norms)),
        np.append(own_loss.b, 0 * norms),
        np.append(own_loss.penalty_weights, 0 * norms),
        np.append(own_loss.column_norms, norms),
        np.append(own_loss.stored_norms, norms),
        own_loss.roundoff_factor,
    )

    def declare_constraints(point: cp.Variable) -> list[cp.Constraint]:
        definition = rows / norms[:, None] @ point[:size] == point[size:]
        return [*map(Substitution({variable: point[:size]}).apply, constraints), definition]

    def declare_penalty(point: cp.Variable) -> cp.Expression:
        assert penalty is not None
        return Substitution({variable: point[:size]}).apply(penalty)

    declaration = Declaration(
        loss.size, declare_constraints, None if penalty is None else declare_penalty
    )
    return ConvexProblem(replace(problem.objective, loss=loss), declaration)


def restrict_result(result: SolverResult, size: int) -> SolverResult:
    """Return a result of ``minimize_response`` in x alone, which has ``size`` entries."""
    if len(result.theta) == size:
        return result
    return result._replace(theta=result.theta[:size].copy(), duals=result.duals[:-1])
