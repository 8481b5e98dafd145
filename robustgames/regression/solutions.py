"""From a solver's result to the ``Solution`` that users get."""

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import Declaration
from robustgames.convex.solvers.candidate import SolverResult
from robustgames.errors import check_accuracy
from robustgames.regression.learner import RegressionLearner
from robustgames.regression.penalty import evaluate_penalty
from robustgames.regression.results import Solution

_ADVICE = "Loosen tol, drop nearly dependent columns, or simplify the constraints."


def build_quartic_solution(
    learner: RegressionLearner,
    objective: NormObjective,
    declaration: Declaration,
    result: SolverResult,
    tol: float,
) -> Solution:
    """Return the result of minimizing ‖r‖² + c‖w‖⁴ plus the declared penalty as a ``Solution``."""
    x, c, loss = result.theta, objective.weight, objective.loss
    residual, squared_norm = loss.compute_residual(x), float(x.dot(x * loss.penalty_weights))
    value = float(residual.dot(residual)) + c * squared_norm * squared_norm
    if learner.penalty is not None and result.error < np.inf:
        value += evaluate_penalty(declaration, x, result.variable_values)
    is_ridge = learner.penalty is None and learner.metric is None
    return build_solution(learner, result, tol, value, 2 * c * squared_norm if is_ridge else np.nan)


def build_solution(
    learner: RegressionLearner,
    result: SolverResult,
    tol: float,
    value: float,
    ridge_penalty: float = np.nan,
) -> Solution:
    """Return the result as a ``Solution``, or raise an ``AccuracyError`` that carries it."""
    has_equality_rows = not (learner.metric is None or learner.metric.is_diagonal)
    theta, intercept = learner.split_point(result.theta)
    theta.setflags(write=False)
    # A sweep builds thousands of solutions, and a frozen dataclass's __init__ is slow.
    solution = object.__new__(Solution)
    vars(solution).update(
        theta=theta,
        intercept=intercept,
        feature_names=learner.summary.feature_names,
        value=float(value),
        error=float(result.error),
        method=result.method,
        violation=float(result.violation),
        ridge_penalty=float(ridge_penalty),
        unique=result.unique,
        solver_status=result.status,
        duals=list(result.duals[:-1] if has_equality_rows else result.duals),
    )
    return check_accuracy(solution, solution.error, tol, result.method, _ADVICE, result.status)
