"""The regression game between learners who differ in their data, attack, constraints and number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import DEFAULT_TOLERANCE, SolveOptions
from robustgames.data.checks import Array
from robustgames.display import Printable, SummaryTable, truncate_rows
from robustgames.errors import InputError
from robustgames.games import Game
from robustgames.regression.asymmetric.dispatch import minimize_potential, solve_uncoupled_types
from robustgames.regression.asymmetric.equilibrium import Equilibrium
from robustgames.regression.asymmetric.potential import Potential
from robustgames.regression.asymmetric.problem import build_potential_problem, check_cone_order
from robustgames.regression.asymmetric.validation import (
    build_declarations,
    build_potential,
    check_games,
    match_columns,
)
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.declared import declare_game
from robustgames.regression.game import RegressionGame
from robustgames.regression.learner import LEARNER_KEYWORDS
from robustgames.regression.learner_type import LearnerType
from robustgames.regression.parameters import AttackParameters
from robustgames.regression.response import solve_best_response
from robustgames.regression.results import LinearModel
from robustgames.regression.solutions import build_solution
from robustgames.regression.sweeps import LearnerVariants, build_settings
from robustgames.sweep import Sweep

__all__ = ["AsymmetricGame", "Equilibrium"]

_KEYWORDS = tuple(dict.fromkeys([*AttackParameters._fields, *LEARNER_KEYWORDS]))


@dataclass(frozen=True, init=False, repr=False, eq=False)
class AsymmetricGame(Printable):
    """The game in which a learner of type i minimizes ‖rᵢ‖² + kᵢ Σⱼ nⱼ(wⱼ·wᵢ)², plus any penalty.

    This extends Eq. 11 of Tong et al. The equilibrium minimizes the convex potential
    Φ = Σᵢ nᵢ‖rᵢ‖²/kᵢ + ½ Σᵢⱼ nᵢnⱼ(wᵢ·wⱼ)² + ½ Σᵢ nᵢ‖wᵢ‖⁴, in which a penalty is added to ‖rᵢ‖². A
    type with kᵢ = 0 ignores the others. It is solved first and fixed, and Φ omits its ‖rᵢ‖².

    Args:
        games: One ``RegressionGame`` for each learner type, whose ``n_learners`` is nᵢ. All have
            the same features, matched by name if they have names. Each type's wᵢ is its θ with
            zeros for its own protected features.

    Raises:
        InputError: If the games differ in their features, share a CVXPY variable, have attack costs
            that are not proportional, or are past a size limit.

    Examples:
        >>> import robustgames as rg
        >>> first = rg.RegressionGame(
        ...     [[1]], [13], 15, n_learners=1, attack_prob=1, attack_cost=1, fit_intercept=False
        ... )
        >>> second = first.replace(X=[[1]], y=[1], target=0, attack_prob=0)
        >>> [model.theta.round(9) for model in rg.AsymmetricGame([first, second]).solve()]
        [array([1.]), array([1.])]
    """

    games: tuple[RegressionGame, ...]
    _potential: Potential

    def __init__(self, games: Iterable[RegressionGame]) -> None:
        games = check_games(games)
        types = [
            LearnerType(game._learner, game.n_learners, game.coupling, columns)
            for game, columns in zip(games, match_columns(games), strict=True)
        ]
        build_declarations(types)  # A shared variable is refused before the first solve.
        vars(self).update(games=games, _potential=build_potential(types))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the games without the cached losses, which can hold local functions."""
        return type(self), (self.games,)

    def problem(self) -> cp.Problem:
        """Return the semidefinite program min Φ, in the variables ``theta_0``, ``theta_1``, ….

        Returns:
            The problem. Its constraints are each type's in turn, and then the semidefinite one. A
            type with k = 0 has one constraint, which fixes it at its own solution.

        Raises:
            AccuracyError: If a type with k = 0 cannot be solved to 1e-6.
            InputError: If the types and the features together number more than 120.
        """
        potential = self._potential
        check_cone_order(potential)
        fixed = solve_uncoupled_types(potential, build_declarations(potential.types))
        for i, result in fixed.items():
            build_solution(potential.types[i].learner, result, DEFAULT_TOLERANCE, np.nan)
        return build_potential_problem(potential, fixed)

    def solve(
        self,
        solver: str | None = None,
        tol: float = 1e-6,
        polish: bool = True,
        **solver_options: Any,
    ) -> Equilibrium:
        """Compute the model that each learner type plays in the equilibrium.

        Args:
            solver: None for best-response sweeps, which are quicker, or the name of a CVXPY solver
                with the semidefinite cone, which then solves a rescaled ``problem()``.
            tol: The largest estimated relative error to accept, in any type's θ and predictions.
            polish: Whether to refine a named solver's answer by sweeps.
            solver_options: Options for the named solver.

        Returns:
            One solution for each type. Auxiliary variables get their values, as in CVXPY.

        Raises:
            AccuracyError: If ``tol`` is not reached.
            InfeasibleError: If a type's Θ is shown to be empty.
            SolverUnavailableError: If the named solver is not installed or lacks a cone.
        """
        options = SolveOptions.from_arguments(solver, tol, polish, solver_options)
        equilibrium, results = minimize_potential(self._potential, options)
        for result in results:
            result.assign_variable_values()
        return equilibrium

    def sweep(self, /, **axes: Iterable[Any]) -> Sweep[Equilibrium]:
        """Compute the equilibrium at each combination of the keywords' values.

        Args:
            axes: A list of values for any keyword of ``RegressionGame.sweep``, or for a
                ``cp.Parameter`` by its name. A keyword applies to all types. With an index, as in
                ``attack_prob_1``, it applies to that type alone.

        Returns:
            The equilibria, with the last keyword varying fastest. No ``.value`` changes.

        Raises:
            AccuracyError: If an equilibrium's estimated error is above 1e-6.
            InputError: If a keyword is unknown, a value is invalid, or the grid is too large.
        """
        types = self._potential.types
        indexed = {f"{name}_{i}": (name, i) for name in _KEYWORDS for i in range(len(types))}
        keywords = [*_KEYWORDS, *(name for name in axes if name in indexed)]
        settings = build_settings(axes, keywords, [own.learner for own in types])

        def generate_variants(i: int) -> Iterable[LearnerType]:
            game = self.games[i]
            sources = {name: name for name in axes if name not in indexed}
            sources |= {name: f"{name}_{i}" for name in _KEYWORDS if f"{name}_{i}" in axes}
            own = [{name: each[key] for name, key in sources.items()} for each in settings]
            variants = LearnerVariants(types[i].learner, own, _KEYWORDS)
            for setting in own:
                parameters = AttackParameters.from_arguments(
                    *map(setting.get, AttackParameters._fields, game._parameters, strict=True)
                )
                coupling = parameters.compute_coupling(game.summary.squared_gap)
                learner = variants.get_learner(setting)
                yield LearnerType(learner, parameters.n_learners, coupling, types[i].columns)

        potentials = map(
            build_potential, zip(*map(generate_variants, range(len(types))), strict=True)
        )
        return Sweep(settings, [minimize_potential(potential)[0] for potential in potentials])

    def to_game(self) -> Game:
        """Declare the game player by player, with no use of the potential.

        Returns:
            A ``Game`` with nᵢ players for each type in turn. Player p has the variables
            ``theta_p`` and ``intercept_p``, and its own copies of any auxiliary variables.

        Raises:
            InputError: If there are more than 50 learners, or 2,000 coefficients in all.
        """
        return declare_game(self._potential.types)

    def costs(self, models: Sequence[LinearModel]) -> Array:
        """Compute the cost of one learner of each type: Eq. 11, plus any penalty.

        Args:
            models: One ``LinearModel`` for each type, such as an equilibrium.

        Returns:
            The costs, of shape (types,).

        Raises:
            InputError: If the models do not match the game's types or features.
        """
        return self._potential.compute_costs(*self._read_models(models))

    def potential(self, models: Sequence[LinearModel]) -> float:
        """Return Φ. ``models`` is as in ``costs``."""
        return self._potential.compute_value(*self._read_models(models))

    def regret(self, models: Sequence[LinearModel]) -> Array:
        """Compute what one learner of each type would save by a best response, if all others stay.

        Args:
            models: One ``LinearModel`` for each type, such as an equilibrium.

        Returns:
            The regrets, of shape (types,). One is negative only by roundoff, or for a model that
            is outside its Θ.

        Raises:
            AccuracyError: If a best response's estimated error is above 1e-6.
            InputError: If the models do not match the game's types or features.
        """
        potential, (own_costs, V) = self._potential, self._read_models(models)
        regrets = potential.compute_costs(own_costs, V)
        for i, declaration in enumerate(build_declarations(potential.types)):
            own = potential.types[i]
            objective = potential.build_response_objective(i, V, own.count - 1)
            regrets[i] -= solve_best_response(
                own.learner, ConvexProblem(objective, declaration)
            ).value
        return regrets

    def _read_models(self, models: Sequence[LinearModel]) -> tuple[Array, Array]:
        """Return each type's ‖r‖² plus its penalty, and the exposed coefficients V."""
        potential, count = self._potential, len(self.games)
        if not isinstance(models, Sequence) or len(models) != count:
            given = f"has {len(models)}" if isinstance(models, Sequence) else "is no list"
            raise InputError(
                f"models must be a list of {count} LinearModels, one for each type, but {given}."
            )
        own_costs, thetas = [], []
        for own, model in zip(potential.types, models, strict=True):
            profile = own.learner.read_profile("models", [model], 1)
            own_costs.append(ProfileCosts(own.learner, profile).compute_approximate_costs(0.0)[0])
            thetas.append(profile.thetas[0])
        return np.array(own_costs), potential.stack_coefficients(thetas) * potential.attackable

    def _build_summary_table(self) -> SummaryTable:
        def build_row(i: int) -> list[object]:
            game = self.games[i]
            attack = game.n_learners, game.attack_prob, game._learner.metric or game.attack_cost
            rows = f"{game.summary.n_rows:,.10g}"
            return [i, *attack, rows, game.coupling, game.constraints or "none"]

        header = ["type", "n_learners", "attack_prob", "attack_cost", "rows", "k", "constraints"]
        facts = {"features": self.games[0].summary.n_features}
        rows = truncate_rows(len(self.games), build_row)
        return SummaryTable("AsymmetricGame", facts, header, rows)
