"""The game of n regression learners against one attacker (Tong et al. 2018)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.solvers.candidate import SolveOptions
from robustgames.data.checks import Array, check_bool, check_same_index
from robustgames.data.columns import align_columns, convert_to_dense
from robustgames.data.rows import check_row_values
from robustgames.data.summary import Summary
from robustgames.data.types import ColumnKeys, MatrixLike, VectorLike
from robustgames.display import SummaryTable
from robustgames.errors import InputError
from robustgames.regression.attack import build_attack_problem
from robustgames.regression.base import LearnerProblem
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.exact.game import ExactGame
from robustgames.regression.learner import LEARNER_KEYWORDS, RegressionLearner
from robustgames.regression.learner_type import LearnerType
from robustgames.regression.metric import AttackCostLike
from robustgames.regression.parameters import AttackParameters, compute_quartic_weight
from robustgames.regression.penalty import PenaltyLike
from robustgames.regression.response import (
    build_response_objective,
    compute_regrets,
    solve_best_response,
)
from robustgames.regression.results import ModelProfile, Models, Solution
from robustgames.regression.robust import RobustRegression
from robustgames.regression.solutions import build_quartic_solution
from robustgames.regression.sweeps import LearnerVariants, build_settings, solve_quartic_problems
from robustgames.sets import ConstraintsLike
from robustgames.sweep import Sweep
from robustgames.uncertainty import Proportional

if TYPE_CHECKING:
    from robustgames.games import Game

_KEYWORDS = (*AttackParameters._fields[:2], *LEARNER_KEYWORDS)
_DATA_KEYWORDS = ("X", "y", "target")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class RegressionGame(LearnerProblem):
    """The game whose equilibrium minimizes ‖y − Xθ − intercept‖² + c‖w‖⁴ over Θ (Eq. 15).

    Here w is θ without its protected entries, and c = β(n + 1)‖z − y‖²/(2λ²). The game keeps a
    summary of the data, so later changes to the arguments do not affect it.

    Args:
        X: The features, of shape (m, d): an array, a data frame, a sparse matrix or a Dask array.
        y: The response, of shape (m,).
        target: z, the predictions that the attacker wants: m values, or one for all rows.
        n_learners: n, the number of learners.
        attack_prob: β, the probability that a row is attacked.
        attack_cost: λ, the attacker's cost for a squared unit of change in X. It may also be one
            cost for each feature, as d values or by column name, or a positive definite matrix M
            of shape (d, d). Then λ = 1 in c, and ‖w‖² = wᵀHw, where H is the inverse of M's
            attackable block.
        constraints: Θ: a set from ``robustgames.sets``, a function from the CVXPY variable to
            constraints, or a list of these. The variable can be indexed by column name. A function
            gets the intercept too if it has a parameter ``intercept`` with no default.
        fit_intercept: Whether there is an intercept. It cannot be attacked.
        protected: The names or indices of the columns that cannot be attacked.
        sample_weight: A weight for each row. An integer weight repeats the row.
        penalty: A function, called like one in ``constraints``, that returns a convex scalar. It
            is added to each learner's cost, and so to the objective.

    Raises:
        InputError: If an argument is malformed, out of range or past a size limit.

    Examples:
        >>> import robustgames as rg
        >>> game = rg.RegressionGame(
        ...     [[1]], [9], 11, n_learners=1, attack_prob=1, attack_cost=1, fit_intercept=False
        ... )
        >>> equilibrium = game.solve()
        >>> equilibrium.theta.round(9), round(equilibrium.value, 9)
        (array([1.]), 68.0)
    """

    _parameters: AttackParameters

    def __init__(
        self,
        X: MatrixLike,
        y: VectorLike,
        target: VectorLike,
        *,
        n_learners: int,
        attack_prob: float,
        attack_cost: AttackCostLike,
        constraints: ConstraintsLike | None = None,
        fit_intercept: bool = True,
        protected: ColumnKeys | None = (),
        sample_weight: VectorLike | None = None,
        penalty: PenaltyLike | None = None,
    ) -> None:
        parameters = AttackParameters.from_arguments(n_learners, attack_prob, attack_cost)
        summary = Summary.from_arrays(X, y, target, sample_weight)
        learner = RegressionLearner.from_summary(
            summary, constraints, fit_intercept, protected, penalty, attack_cost
        )
        vars(self).update(_learner=learner, _parameters=parameters)

    @classmethod
    def from_summary(
        cls,
        summary: Summary,
        *,
        n_learners: int,
        attack_prob: float,
        attack_cost: AttackCostLike,
        constraints: ConstraintsLike | None = None,
        fit_intercept: bool = True,
        protected: ColumnKeys | None = (),
        penalty: PenaltyLike | None = None,
    ) -> RegressionGame:
        """Return the game on data that is already summarized. The keywords are the class's."""
        game = cls.__new__(cls)
        vars(game).update(
            _parameters=AttackParameters.from_arguments(n_learners, attack_prob, attack_cost),
            _learner=RegressionLearner.from_summary(
                summary, constraints, fit_intercept, protected, penalty, attack_cost
            ),
        )
        return game

    def replace(self, **changes: Any) -> RegressionGame:
        """Return a copy with other arguments.

        Args:
            changes: Any arguments of the class. New data needs ``X``, ``y`` and ``target``.

        Returns:
            The new game. Without new data, it shares this game's summary.

        Raises:
            InputError: If a keyword is unknown or its value is invalid.
        """
        summary = self.summary
        if any(name in changes for name in (*_DATA_KEYWORDS, "sample_weight")):
            if missing := [name for name in _DATA_KEYWORDS if name not in changes]:
                raise InputError(
                    f"New data needs X, y and target together, but {missing[0]} is missing."
                )
            X, y, target = (changes.pop(name) for name in _DATA_KEYWORDS)
            summary = Summary.from_arrays(X, y, target, changes.pop("sample_weight", None))
            summary = summary.align_features(self.summary)
        keywords = self._parameters._asdict() | self._learner.list_arguments()
        if self._learner.metric is None:
            keywords["attack_cost"] = self.attack_cost
        if unknown := changes.keys() - keywords.keys():
            raise InputError(
                f"replace cannot change {min(unknown)}. It takes {', '.join(keywords)} and data."
            )
        return self.from_summary(summary, **(keywords | changes))

    @property
    def n_learners(self) -> int:
        """n."""
        return self._parameters.n_learners

    @property
    def attack_prob(self) -> float:
        """β."""
        return self._parameters.attack_prob

    @property
    def attack_cost(self) -> float | Array:
        """λ, or an array of shape (d,) or (d, d) in the order of X's columns."""
        metric = self._learner.metric
        return self._parameters.attack_cost if metric is None else metric.costs

    @property
    def coupling(self) -> float:
        """k = β‖z − y‖²/λ², the weight of (wᵢ·wⱼ)² in Eq. 11."""
        return self._parameters.compute_coupling(self.summary.squared_gap)

    @property
    def quartic_weight(self) -> float:
        """c = k(n + 1)/2, the weight of ‖w‖⁴ in Eq. 15."""
        return compute_quartic_weight(self.coupling, self.n_learners)

    def problem(self) -> cp.Problem:
        """Return the CVXPY problem min ‖y − Xθ‖² + c‖w‖⁴ over Θ (Eq. 15), with any penalty.

        Returns:
            A problem in the variable ``theta``, and in ``intercept`` if a function takes that. Its
            constants X and y are the summary's compressed rows, centered if there is an intercept,
            which give the same ‖y − Xθ‖² as the data.
        """
        return self._declare_problem(self.quartic_weight)

    def solve(
        self,
        solver: str | None = None,
        tol: float = 1e-6,
        polish: bool = True,
        **solver_options: Any,
    ) -> Solution:
        """Compute the model that every learner plays in the equilibrium.

        Args:
            solver: None for the quickest method, or the name of a CVXPY solver, which is then the
                only one used.
            tol: The largest estimated relative error to accept, in θ and in the predictions.
            polish: Whether to refine a named solver's answer by Newton's method.
            solver_options: Options for the named solver.

        Returns:
            The solution. The constraints' auxiliary variables get their values, as in CVXPY.

        Raises:
            AccuracyError: If no method reaches ``tol``.
            InfeasibleError: If Θ is shown to be empty.
            NotConvexError: If a constraint breaks the DCP rules.
            SolverUnavailableError: If the named solver is not installed or lacks a cone.
        """
        options = SolveOptions.from_arguments(solver, tol, polish, solver_options)
        objective = NormObjective(self._learner.loss, self.quartic_weight)
        problem = self._learner.build_problem(objective)
        result = self._learner.minimize_quartic(problem, options)
        solution = build_quartic_solution(
            self._learner, objective, problem.declaration, result, options.tol
        )
        result.assign_variable_values()
        return solution

    def sweep(self, **axes: Iterable[Any]) -> Sweep[Solution]:
        """Compute the equilibrium at each combination of the keywords' values.

        Args:
            axes: A list of values for any keyword of the class other than the data, or for a
                ``cp.Parameter`` of the constraints or the penalty, by its name. The Parameter
                itself does not change.

        Returns:
            The solutions, with the last keyword varying fastest.

        Raises:
            AccuracyError: If a solution's estimated error is above 1e-6.
            InputError: If a keyword is unknown, a value is invalid, or the grid is too large.
        """
        settings = build_settings(axes, _KEYWORDS, [self._learner])
        variants = LearnerVariants(self._learner, settings, _KEYWORDS)
        squared_gap, weights = self.summary.squared_gap, []
        for setting in settings:
            parameters = self._parameters.apply_setting(setting)
            coupling = parameters.compute_coupling(squared_gap)
            weights.append(compute_quartic_weight(coupling, parameters.n_learners))
        return Sweep(settings, solve_quartic_problems(map(variants.get_learner, settings), weights))

    def attack(self, models: Models, X: MatrixLike, target: VectorLike) -> Array:
        """Compute X*, the rows after the attacker's best response (Eq. 6).

        Args:
            models: One ``LinearModel`` that all learners play, or a sequence of n.
            X: Any rows, of shape (m, d).
            target: Their targets.

        Returns:
            An array of shape (m, d), with the columns in the game's order.

        Raises:
            InputError: If the models or the rows do not match the game's features.
        """
        profile, (rows, z) = self._read_profile(models), self._read_rows(X, target)
        target_residuals = z[:, None] - rows @ profile.thetas.T - profile.intercepts
        attack = ProfileCosts(self._learner, profile).build_attack(self._parameters.attack_cost)
        rows[:, self.attackable] += attack.compute_feature_shifts(target_residuals)
        return rows

    def attack_problem(self, models: Models, X: MatrixLike, target: VectorLike) -> cp.Problem:
        """Return the attacker's problem (Eq. 4) in the variable ``X_attacked``. See ``attack``."""
        rows, z = self._read_rows(X, target)
        cost = self._learner.metric or self._parameters.attack_cost
        return build_attack_problem(self._read_profile(models), self.attackable, cost, rows, z)

    def attacker_cost(self, models: Models) -> float:
        """Return the least value of Eq. 4 on the game's data. ``models`` is as in ``costs``."""
        costs = self._read_costs(models)
        attack = costs.build_attack(self._parameters.attack_cost)
        return attack.compute_least_cost(costs.target_residuals)

    def costs(self, models: Models) -> Array:
        """Compute each learner's exact cost, β‖X*θᵢ − y‖² + (1 − β)‖Xθᵢ − y‖² (Eq. 7).

        Args:
            models: One ``LinearModel`` that all learners play, or a sequence of n.

        Returns:
            The costs, of shape (n,), each with its model's penalty.

        Raises:
            InputError: If the models do not match the game's learners or features.
        """
        costs = self._read_costs(models)
        losses = costs.compute_exact_costs(*self._parameters[1:])
        return costs.profile.repeat_for_learners(losses + costs.compute_penalties())

    def rmse(self, models: Models) -> Array:
        """Return each learner's root mean squared error under attack. See ``costs``."""
        costs = self._read_costs(models)
        losses = costs.compute_exact_costs(*self._parameters[1:])
        return costs.profile.repeat_for_learners(np.sqrt(losses / self.summary.n_rows))

    def approximate_costs(self, models: Models) -> Array:
        """Return each learner's approximate cost, ‖rᵢ‖² + k Σⱼ(wⱼ·wᵢ)² (Eq. 11). See ``costs``."""
        costs = self._read_costs(models)
        return costs.profile.repeat_for_learners(costs.compute_approximate_costs(self.coupling))

    def best_response_problem(self, others: Models) -> cp.Problem:
        """Return the CVXPY problem of minimizing Eq. 11 over Θ. See ``best_response``."""
        profile = self._read_opponents(others)
        rows = self._learner.compute_scaled_coefficients(profile.thetas)
        return self._declare_problem(self.coupling, np.sqrt(profile.counts)[:, None] * rows)

    def best_response(
        self,
        others: Models,
        solver: str | None = None,
        tol: float = 1e-6,
        polish: bool = True,
        **solver_options: Any,
    ) -> Solution:
        """Compute the model in Θ that minimizes one learner's Eq. 11.

        Args:
            others: One ``LinearModel`` that the other learners all play, or a sequence of n − 1.
            solver: As in ``solve``.
            tol: As in ``solve``.
            polish: As in ``solve``.
            solver_options: As in ``solve``.

        Returns:
            The solution, whose ``value`` is that learner's cost.

        Raises:
            AccuracyError: If no method reaches ``tol``.
        """
        options = SolveOptions.from_arguments(solver, tol, polish, solver_options)
        learner = self._learner
        objective = build_response_objective(learner, self._read_opponents(others), self.coupling)
        return solve_best_response(learner, learner.build_problem(objective), options)

    def regret(self, models: Models) -> Array:
        """Return what each learner would save in Eq. 11 by a best response. See ``costs``.

        A regret is negative only by roundoff, or for a model that is outside Θ.
        """
        profile = self._read_profile(models)
        return profile.repeat_for_learners(compute_regrets(self._learner, profile, self.coupling))

    def compute_price_of_anarchy(self) -> float:
        """Compute the learners' total of Eq. 11 at the equilibrium, over its least value.

        Returns:
            A ratio of at least 1. The least total is at the equilibrium with 2n − 1 learners. If a
            penalty makes both totals negative, it is the inverse ratio.

        Raises:
            AccuracyError: If either solution's estimated error is above 1e-6.
            InputError: If a penalty gives the two totals different signs.
        """
        models = self.sweep(n_learners=[self.n_learners, 2 * self.n_learners - 1])
        equilibrium, optimum = (
            self._read_costs(model).compute_approximate_costs(self.coupling)[0] for model in models
        )
        if self.penalty is not None and optimum <= 0 <= equilibrium and optimum != equilibrium:
            raise InputError(
                "The price of anarchy is undefined: with this penalty, a learner's cost is "
                f"{equilibrium:g} at the equilibrium and {optimum:g} at the optimum."
            )
        return float(equilibrium / optimum) ** (1 if optimum > 0 else -1) if optimum else 1.0

    def robust_counterpart(self, matched: bool = False) -> RobustRegression:
        """Return the robust problem of Eq. 22, whose solution is in general *not* the equilibrium.

        Args:
            matched: Whether to use the radius √c′ = c‖w*‖²/‖r*‖ in place of √c. At that radius the
                solution is the equilibrium, once any penalty is multiplied by 1 + c‖w*‖⁴/‖r*‖².

        Returns:
            The robust problem, with this game's data, constraints and protected features.
        """
        c, learner = self.quartic_weight, self._learner
        if check_bool("matched", matched):
            model = self.sweep(n_learners=[self.n_learners])[0]
            x = learner.lift_models(self._read_profile(model))[0]
            squared_norm = x.dot(x * learner.loss.penalty_weights)
            residual_norm = compute_norm(learner.loss.compute_residual(x))
            if squared_norm and residual_norm and c:
                if learner.penalty is not None:
                    weight = 1 + c * (squared_norm / residual_norm) ** 2
                    learner = learner.replace(penalty=replace(learner.penalty, weight=weight))
                c = (c * squared_norm / residual_norm) ** 2
        return RobustRegression.from_learner(learner, Proportional(c))

    def exact(self) -> ExactGame:
        """Return the game with the exact costs of Eq. 7, in place of their approximation.

        Raises:
            InputError: If there are constraints, a penalty, dependent columns or too many features.
        """
        return ExactGame(self._learner, self._parameters)

    def to_game(self) -> Game:
        """Declare Eq. 11 player by player, as a general game that does not assume symmetry.

        Returns:
            A game of n players. Player i has the variables ``theta_i`` and ``intercept_i``.

        Raises:
            InputError: If the number of players or of their coefficients is past its limit.
        """
        # The general games are imported only when they are used.
        from robustgames.regression.declared import declare_game

        return declare_game([LearnerType(self._learner, self.n_learners, self.coupling)])

    def _read_profile(self, models: Models) -> ModelProfile:
        return self._learner.read_profile("models", models, self.n_learners)

    def _read_opponents(self, others: Models) -> ModelProfile:
        return self._learner.read_profile("others", others, self.n_learners - 1)

    def _read_costs(self, models: Models) -> ProfileCosts:
        return ProfileCosts(self._learner, self._read_profile(models))

    def _declare_problem(self, weight: float, opponents: Array | None = None) -> cp.Problem:
        """Return min ‖r‖² + weight·(‖w‖⁴ + ‖opponents @ w‖²) + penalty over Θ."""
        model = self._learner.declare_model()
        with CVXPY_LOCK:
            cost = cp.sum_squares(model.residual)
            if weight and (w := model.scaled_coefficients) is not None:
                if opponents is not None and opponents.any():
                    cost += weight * cp.sum_squares(opponents @ w)
                cost += weight * cp.square(cp.sum_squares(w))
            if model.penalty is not None:
                cost += model.penalty
            return cp.Problem(cp.Minimize(cost), model.constraints)

    def _read_rows(self, X: MatrixLike, target: VectorLike) -> tuple[Array, Array]:
        check_same_index(X=X, target=target)
        rows = convert_to_dense(align_columns(X, self.feature_names, self._learner.size))
        return rows, np.broadcast_to(check_row_values("target", target, len(rows)), len(rows))

    def _build_summary_table(self) -> SummaryTable:
        facts = {**self._parameters._asdict(), "quartic_weight": self.quartic_weight}
        facts["attack_cost"] = self._learner.metric or self.attack_cost
        return SummaryTable("RegressionGame", self._learner.describe_settings() | facts)
