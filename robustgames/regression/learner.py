"""One learner's data and choices, which the games and the robust problems have in common."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem, Declaration
from robustgames.convex.program.structure import Structure
from robustgames.convex.solvers.candidate import SolveOptions, SolverResult
from robustgames.convex.solvers.dispatch import SOLVERS, minimize_problem
from robustgames.data.checks import Array, Mask, check_bool
from robustgames.data.columns import (
    FeatureNames,
    build_exclusion_mask,
    get_column_label,
    normalize_column_keys,
)
from robustgames.data.summary import Summary
from robustgames.data.types import ColumnKeys
from robustgames.errors import InputError
from robustgames.regression.lifting import Lifting
from robustgames.regression.metric import AttackCostLike, AttackMetric, read_attack_cost
from robustgames.regression.parametric import ParameterValues, fix_parameters
from robustgames.regression.penalty import Penalty, PenaltyLike
from robustgames.regression.results import ModelProfile, Models
from robustgames.regression.whitening import WhiteningSolver
from robustgames.sets import ConstraintsLike, ConvexSet, convert_to_set
from robustgames.sets.base import describe_function
from robustgames.sets.variable import CoefficientVariable, FeatureDeclaration

LEARNER_KEYWORDS = ("constraints", "fit_intercept", "protected", "penalty", "attack_cost")
MAX_DISPLAYED_COLUMNS = 20


class DeclaredModel(NamedTuple):
    """One learner's model in plain CVXPY.

    Attributes:
        theta: The coefficients.
        intercept: A variable, or None if the intercept is zero or is centered away.
        residual: A vector whose norm is ‖r‖.
        scaled_coefficients: w, or None if no feature can be attacked.
        constraints: Θ.
        penalty: The penalty, or None.
    """

    theta: cp.Variable
    intercept: cp.Variable | None
    residual: cp.Expression
    scaled_coefficients: cp.Expression | None
    constraints: list[cp.Constraint]
    penalty: cp.Expression | None


@dataclass(frozen=True, eq=False)
class RegressionLearner:
    """A summary of the data, Θ, the penalty, the intercept setting, and what can be attacked.

    ``loss`` and ``build_declaration`` are in the solvers' variable x. That is θ, followed by the
    variables of a ``Lifting`` if there is one.
    """

    summary: Summary
    constraints: ConvexSet | None
    fit_intercept: bool
    protected: tuple[Any, ...]
    attackable: Mask
    penalty: Penalty | None
    metric: AttackMetric | None
    takes_intercept: bool
    is_lifted: bool
    _constraint_declaration: Declaration
    parameter_values: ParameterValues | None = None
    _fixed_declaration: Declaration | None = None

    @classmethod
    def from_summary(
        cls,
        summary: Summary,
        constraints: ConstraintsLike | None,
        fit_intercept: bool,
        protected: ColumnKeys | None,
        penalty: PenaltyLike | None = None,
        attack_cost: AttackCostLike | None = None,
    ) -> RegressionLearner:
        if not isinstance(summary, Summary):
            raise InputError(f"summary must be an rg.Summary, but is a {type(summary).__name__}.")
        if summary.n_rows == 0:
            raise InputError("X has no rows, or sample_weight gives them all a weight of zero.")
        keys = () if protected is None else normalize_column_keys(protected)
        names, metric = summary.feature_names, None
        attackable = build_exclusion_mask("protected", keys, names, summary.n_features)
        if costs := read_attack_cost(attack_cost):
            metric = AttackMetric.from_costs(costs, names, attackable)
            attackable = metric.attackable
        attackable.setflags(write=False)
        is_empty = isinstance(constraints, list | tuple) and not constraints
        convex_set = None if constraints is None or is_empty else convert_to_set(constraints)
        term = None if penalty is None else Penalty.from_argument(penalty)
        takes_intercept = bool(
            (convex_set is not None and convex_set.takes_intercept)
            or (term is not None and term.takes_intercept)
        )
        if not check_bool("fit_intercept", fit_intercept) and takes_intercept:
            raise InputError(
                "A function in constraints or penalty takes intercept, but fit_intercept=False."
            )
        # A set that does not fit X is refused here, before the first solve.
        if convex_set is None:
            declaration = Declaration.from_size(len(attackable))
        else:
            declaration = convex_set.bind_features(names, len(attackable))
        learner = object.__new__(cls)  # A frozen dataclass's __init__ is slow for a small game.
        vars(learner).update(
            summary=summary,
            constraints=convex_set,
            fit_intercept=bool(fit_intercept),
            protected=keys,
            attackable=attackable,
            penalty=term,
            metric=metric,
            takes_intercept=takes_intercept,
            is_lifted=takes_intercept or not (metric is None or metric.is_diagonal),
            _constraint_declaration=declaration,
        )
        return learner

    def list_arguments(self) -> dict[str, Any]:
        """Return the keywords of ``from_summary``. ``attack_cost`` is None without a metric."""
        cost = None if self.metric is None else self.metric.given
        values = self.constraints, self.fit_intercept, self.protected, self.penalty, cost
        return dict(zip(LEARNER_KEYWORDS, values, strict=True))

    def replace(self, **changes: Any) -> RegressionLearner:
        """Return a learner on the same data, with other keywords of ``from_summary``."""
        learner = self.from_summary(self.summary, **(self.list_arguments() | changes))
        values = self.parameter_values
        return learner if values is None else replace(learner, parameter_values=values)

    def fix_parameters(
        self, values: ParameterValues, declaration: Declaration
    ) -> RegressionLearner:
        """Return a copy at these values of its Parameters, whose declaration is already built."""
        learner = object.__new__(type(self))
        vars(learner).update(
            vars(self), loss=self.loss, parameter_values=values, _fixed_declaration=declaration
        )
        return learner

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments, since a declaration holds local functions."""
        return self.from_summary, (self.summary, *self.list_arguments().values())

    @property
    def names(self) -> FeatureNames:
        return self.summary.feature_names

    @property
    def size(self) -> int:
        return self.summary.n_features

    @cached_property
    def _lifting(self) -> Lifting:
        metric = None if self.metric is None or self.metric.is_diagonal else self.metric
        return Lifting(self.summary, self._build_feature_loss(), self.takes_intercept, metric)

    def _build_feature_loss(self) -> LeastSquares:
        weights: Mask | Array = self.attackable
        if self.metric is not None and self.metric.is_diagonal:
            weights = self.attackable / self.metric.diagonal
        return LeastSquares.from_summary(self.summary, self.fit_intercept, weights)

    @cached_property
    def loss(self) -> LeastSquares:
        """‖r‖² as a function of x. An intercept that is not a variable has its best value."""
        return self._lifting.loss if self.is_lifted else self._build_feature_loss()

    def _declare_features(self) -> Declaration:
        """Return Θ and the penalty as functions of θ, not yet evaluated."""
        declaration = self._constraint_declaration
        if self.penalty is not None:
            declare_penalty = partial(self.penalty.declare_expression, self.names)
            declaration = FeatureDeclaration(
                self.size,
                declaration.declare_constraints,
                declare_penalty,
                feature_names=self.names,
            )
        if self.parameter_values is not None:
            return fix_parameters(declaration, self.parameter_values)
        return replace(declaration) if declaration is self._constraint_declaration else declaration

    def build_declaration(self) -> Declaration:
        """Return Θ and the penalty. Functions are called again, to see their Parameters' values."""
        if self._fixed_declaration is not None:
            return self._fixed_declaration
        declaration = self._constraint_declaration
        if (structure := declaration.known_structure) is None or self.penalty is not None:
            declaration = self._declare_features()
        if structure is not None and not structure.is_empty and self.penalty is not None:
            declaration = self._restore_structure(declaration, structure)
        return self._lifting.lift_declaration(declaration) if self.is_lifted else declaration

    def _restore_structure(self, declaration: Declaration, structure: Structure) -> Declaration:
        """Return the declaration with its named sets' structure, if its penalty is an ℓ1 norm."""
        if self.takes_intercept:
            return declaration
        penalty = replace(declaration, declare_constraints=lambda theta: []).structure
        if penalty is None:
            return declaration
        return replace(
            declaration, known_structure=replace(structure, l1_weights=penalty.l1_weights)
        )

    def build_problem(self, objective: NormObjective) -> ConvexProblem:
        return ConvexProblem(objective, self.build_declaration())

    def minimize_quartic(self, problem: ConvexProblem, options: SolveOptions) -> SolverResult:
        """Return the result for ‖r‖² + c‖w‖⁴ on this learner's own loss."""
        if self.metric is None or self.metric.is_diagonal:
            return minimize_problem(problem, options)
        solvers = WhiteningSolver(self._lifting, self.metric), *SOLVERS
        return minimize_problem(problem, options, solvers=solvers)

    def declare_model(self, suffix: str = "", explicit_intercept: bool = False) -> DeclaredModel:
        """Return the model in new variables, named theta and intercept with this suffix.

        Args:
            suffix: The end of the variables' names.
            explicit_intercept: Whether a fitted intercept is a variable even if nothing takes it.
        """
        summary, loss = self.summary, self._build_feature_loss().dense_loss
        declaration, indices = self._declare_features(), np.flatnonzero(self.attackable)
        has_intercept = self.takes_intercept or (explicit_intercept and self.fit_intercept)
        with CVXPY_LOCK:
            intercept = cp.Variable(name=f"intercept{suffix}") if has_intercept else None
            theta = CoefficientVariable(self.size, self.names, intercept, f"theta{suffix}")
            residual = cp.Constant(loss.b, name="y") - cp.Constant(loss.A, name="X") @ theta
            if intercept is not None:
                mean = summary.response_mean - summary.feature_means @ theta - intercept
                residual = cp.hstack([residual, summary.n_rows**0.5 * mean])
            w = None if not len(indices) else theta if len(indices) == self.size else theta[indices]
            if w is not None and self.metric is not None:
                w = self.metric.declare_scaled_coefficients(w)
            penalty = declaration.declare_penalty(theta) if declaration.declare_penalty else None
            constraints = declaration.declare_constraints(theta)
        return DeclaredModel(theta, intercept, residual, w, constraints, penalty)

    def compute_scaled_coefficients(self, thetas: Array) -> Array:
        """Return w for each θ along the last axis."""
        selected = thetas[..., self.attackable]
        return selected if self.metric is None else self.metric.scale_coefficients(selected)

    def lift_models(self, profile: ModelProfile) -> Array:
        """Return x for each model, as rows."""
        if not self.is_lifted:
            return profile.thetas
        return self._lifting.lift_models(profile.thetas, profile.intercepts)

    def split_point(self, x: Array) -> tuple[Array, float]:
        """Return θ and the intercept."""
        summary = self.summary
        theta = x[: self.size].copy() if self.is_lifted else x
        if self.takes_intercept:
            return theta, self._lifting.compute_intercept(x)
        if not self.fit_intercept:
            return theta, 0.0
        return theta, summary.response_mean - float(summary.feature_means.dot(theta))

    def read_profile(self, argument: str, models: Models, count: int) -> ModelProfile:
        return ModelProfile.from_models(argument, models, count, self.names, self.size)

    def describe_settings(self) -> dict[str, object]:
        """Return the labelled values that a game's display starts with."""
        settings: dict[str, object] = {
            "data": f"{self.summary.n_rows:,.10g} rows, {self.size:,} features",
            "intercept": "fitted" if self.fit_intercept else "none",
            "constraints": self.constraints or "none",
        }
        if self.penalty is not None:
            settings["penalty"] = describe_function(self.penalty.function)
        if indices := np.flatnonzero(~self.attackable).tolist():
            labels = [str(get_column_label(self.names, j)) for j in indices[:MAX_DISPLAYED_COLUMNS]]
            settings["protected"] = ", ".join(labels + ["…"] * (len(indices) > len(labels)))
        return settings
