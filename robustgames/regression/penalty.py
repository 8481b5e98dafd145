"""The convex penalty that a user adds to each learner's cost, and its value at a point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, cast

import cvxpy as cp
import numpy as np

from robustgames.convex.dcp.diagnosis import Diagnoser, find_discrete_node, require_convex
from robustgames.convex.dcp.rewrites.search import RewriteSearch
from robustgames.convex.dcp.substitution import Substitution
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.solvers.candidate import DEFAULT_TOLERANCE
from robustgames.convex.solvers.dispatch import minimize_problem
from robustgames.data.checks import Array
from robustgames.data.columns import FeatureNames
from robustgames.errors import InfeasibleError, InputError, NotConvexError, check_accuracy
from robustgames.sets.variable import (
    CoefficientVariable,
    call_function,
    declare_on_expression,
    requires_intercept,
)

type PenaltyLike = Callable[..., cp.Expression | float]
type VariableValues = Sequence[tuple[cp.Variable, Any]]

# A solution on the boundary of a function's domain, such as θ ≥ 0, may miss it by this share.
DOMAIN_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Penalty:
    """``weight`` times a user's function of θ, or of θ and the intercept."""

    function: PenaltyLike
    takes_intercept: bool
    weight: float = 1.0

    @classmethod
    def from_argument(cls, given: PenaltyLike | Penalty) -> Penalty:
        if isinstance(given, Penalty):
            return given
        if not callable(given):
            raise InputError(
                f"penalty is a {type(given).__name__}. Pass a function of the variable, such as "
                "lambda theta: 50 * cp.norm1(theta)."
            )
        return cls(given, requires_intercept("penalty", given))

    def __call__(self, theta: cp.Expression, **intercept: cp.Expression) -> cp.Expression | float:
        return self.weight * self.function(theta, **intercept)

    def declare_expression(self, names: FeatureNames, theta: cp.Expression) -> cp.Expression:
        """Return the penalty on θ, whose entries have these names.

        Raises:
            InputError: If the function does not return a real scalar.
            NotConvexError: If the expression is not DCP-convex, or has integer variables.
        """
        if not isinstance(theta, CoefficientVariable):
            declare = partial(self.declare_expression, names)
            declared = declare_on_expression(lambda each: [declare(each)], theta, names)
            return cast("cp.Expression", declared[0])
        returned = call_function("penalty", self.function, theta, self.takes_intercept)
        penalty = cp.Constant(returned) if isinstance(returned, Real) else returned
        if not isinstance(penalty, cp.Expression) or penalty.size != 1 or penalty.is_complex():
            shape = f" of shape {penalty.shape}" if isinstance(penalty, cp.Expression) else ""
            raise InputError(
                f"penalty returned a {type(returned).__name__}{shape}. It must return one real "
                "scalar CVXPY expression, such as cp.norm1(theta)."
            )
        if not penalty.is_convex():
            roots = [cp.Minimize(penalty)]
            diagnosis = Diagnoser(roots, RewriteSearch(roots)).format_error(0)
            raise NotConvexError(f"penalty must be convex. {diagnosis}")
        if find_discrete_node(penalty) is not None:
            require_convex([penalty <= 0])
        penalty = cp.sum(penalty) if penalty.ndim else penalty
        return penalty if self.weight == 1 else self.weight * penalty


def evaluate_penalty(
    declaration: Declaration, point: Array, auxiliary_values: VariableValues = ()
) -> float:
    """Return a declaration's penalty at a point. No ``.value`` changes.

    Args:
        declaration: The constraints and the penalty.
        point: The value of the declaration's variable.
        auxiliary_values: Those of its other variables. The penalty is minimized over any that
            are not given, subject to the constraints that name them.

    Returns:
        The value, which is infinite outside the penalty's domain.
    """
    if declaration.declare_penalty is None:
        return 0.0
    if (composite := declaration.composite) is not None:
        if (weights := composite.structure.l1_weights) is not None:
            return float(weights.dot(abs(point)))
        with np.errstate(all="ignore"):
            if composite.penalty and np.isfinite(result := composite.penalty.compute_value(point)):
                return result
    variable, constraints, penalty = declaration.expressions
    assert penalty is not None
    rounded = point * (abs(point) > DOMAIN_TOLERANCE * abs(point).max())
    for value in point, rounded:
        with CVXPY_LOCK, np.errstate(all="ignore"):
            substitution = Substitution(dict(auxiliary_values) | {variable: value})
            fixed = substitution.apply(penalty)
            if fixed.variables():
                return _minimize_penalty(fixed, list(map(substitution.apply, constraints)))
            if fixed.value is None:
                raise InputError(
                    f"The Parameter {fixed.parameters()[0].name()} has no value. Set its .value."
                )
            if np.isfinite(result := np.asarray(fixed.value, float).item()):
                return float(result)
    return np.inf


def _minimize_penalty(penalty: cp.Expression, constraints: list[cp.Constraint]) -> float:
    """Return the least value over the auxiliary variables."""
    variables, coupled, count = set(penalty.variables()), list[cp.Constraint](), -1
    while count < (count := len(coupled)):
        coupled = [each for each in constraints if variables.intersection(each.variables())]
        variables.update(*(each.variables() for each in coupled))
    # The solvers need a smooth term. That of a separate variable t, (t − 1)², changes nothing.
    objective = NormObjective(LeastSquares.from_matrix(np.ones((1, 1)), np.ones(1)), 0.0)
    declaration = Declaration(1, lambda t: coupled, lambda t: penalty)
    try:
        result = minimize_problem(ConvexProblem(objective, declaration))
    except InfeasibleError:
        return np.inf
    advice = "The penalty could not be minimized over its auxiliary variables."
    check_accuracy(None, result.error, DEFAULT_TOLERANCE, result.method, advice, result.status)
    return evaluate_penalty(declaration, result.theta, result.variable_values)
