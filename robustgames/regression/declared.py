"""Eq. 11 declared player by player, as a general ``Game`` that does not assume symmetry."""

from collections.abc import Sequence

import cvxpy as cp

from robustgames.convex.dcp.substitution import Substitution
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.errors import InputError
from robustgames.games import Game, Player
from robustgames.games.declaration import copy_leaf
from robustgames.regression.learner import DeclaredModel
from robustgames.regression.learner_type import LearnerType

# Each cost names every player's θ, so the Jacobian of the game is dense in all the coefficients.
MAX_PLAYERS = 50
MAX_COEFFICIENTS = 2_000


def declare_game(types: Sequence[LearnerType]) -> Game:
    """Return the game in which each learner minimizes ‖rᵢ‖² + kᵢ Σⱼ(wⱼ·wᵢ)² plus its penalty.

    Args:
        types: The learner types. Their players follow in this order, with ``count`` for each.

    Returns:
        A game in which player i has the variables ``theta_i`` and ``intercept_i``.

    Raises:
        InputError: If the number of players or of their coefficients is past its limit.
    """
    player_count, size = sum(each.count for each in types), types[0].learner.size
    if player_count > MAX_PLAYERS or player_count * size > MAX_COEFFICIENTS:
        raise InputError(
            f"to_game needs a player for each of {player_count:,} learners, with {size:,} features "
            f"each, but allows {MAX_PLAYERS} players and {MAX_COEFFICIENTS:,} coefficients in all. "
            "Lower n_learners, or use solve()."
        )
    members = [each for each in types for _ in range(each.count)]
    with CVXPY_LOCK:
        models = [
            each.learner.declare_model(f"_{i}", explicit_intercept=True)
            for i, each in enumerate(members)
        ]
        exposed = [each.declare_exposed(m.theta) for each, m in zip(members, models, strict=True)]
        return Game(_declare_player(i, members[i], models[i], exposed) for i in range(player_count))


def _declare_player(
    index: int, member: LearnerType, model: DeclaredModel, exposed: Sequence[cp.Expression]
) -> Player:
    """Return the player who chooses ``model``, given the exposed coefficients of all players."""
    cost, constraints = cp.sum_squares(model.residual), model.constraints
    if member.coupling and model.scaled_coefficients is not None:
        overlaps = cp.square(cp.sum_squares(model.scaled_coefficients))
        if others := [*exposed[:index], *exposed[index + 1 :]]:
            own = exposed[index]
            weighted = own if member.learner.metric is None else member.build_metric() @ own
            overlaps += cp.sum_squares(cp.vstack(others) @ weighted)
        cost += member.coupling * overlaps
    if (intercept := model.intercept) is None:
        intercept = cp.Variable(name=f"intercept_{index}")
        constraints = [*constraints, intercept == 0]
    # A function may name the same outside variable each time that it is called.
    penalties = [] if model.penalty is None else [model.penalty]
    copies = {
        variable: copy_leaf(variable, {})
        for tree in [*constraints, *penalties]
        for variable in tree.variables()
        if variable is not model.theta and variable is not intercept
    }
    substitution = Substitution(copies)
    constraints = list(map(substitution.apply, constraints))
    # Game assigns a variable to the player whose constraints name it. Any other must be listed.
    constrained = {variable for each in constraints for variable in each.variables()}
    unconstrained = [copy for copy in copies.values() if copy not in constrained]
    cost = sum(map(substitution.apply, penalties), cost)
    return Player([model.theta, intercept, *unconstrained], cp.Minimize(cost), constraints)
