"""Plots of declared games."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from robustgames.data.checks import check_integer
from robustgames.errors import InfeasibleError, InputError, NoEquilibriumError
from robustgames.games import Game
from robustgames.plots.style import (
    BLACK,
    add_bottom_legend,
    check_limits,
    escape_text,
    get_line_style,
    prepare_axes,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# By default an axis reaches from zero to this multiple of the equilibrium strategy.
DEFAULT_RANGE_MULTIPLE = 3.0


def best_response_curves(
    game: Game, limits: ArrayLike | None = None, point_count: int = 61, ax: Axes | None = None
) -> Axes:
    """Plot each of two players' best response to the other, and the equilibrium of ``solve()``.

    The curves meet at the equilibria. A curve has a gap where its player has no best response.
    No variable's ``.value`` changes.

    Args:
        game: A game of two players, each with one scalar variable. The first is horizontal.
        limits: ``[(low, high), (low, high)]``, the range of each variable. By default it reaches
            from zero to three times the equilibrium strategy, within the variable's bounds.
        point_count: The number of points on each curve.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        InputError: If the game has other players or variables, or an argument is malformed.
    """
    variables = _get_scalar_variables(game)
    point_count = check_integer("point_count", point_count, at_least=2)
    ranges = None if limits is None else check_limits(limits)
    previous = [variable.value for variable in variables]
    try:
        equilibrium = game.solve()
    finally:
        for variable, value in zip(variables, previous, strict=True):
            variable.save_value(value)
    point = [np.asarray(equilibrium.strategies[variable]).item() for variable in variables]
    if ranges is None:
        ranges = np.array(list(map(_choose_range, variables, point, strict=True)))

    ax = prepare_axes(ax, *map(escape_text, equilibrium.strategies))
    for index, name in enumerate(equilibrium.player_names):
        curve = np.full((2, point_count), np.nan)
        curve[1 - index] = np.linspace(ranges[1 - index, 0], ranges[1 - index, 1], point_count)
        for position, value in enumerate(curve[1 - index]):
            with suppress(InfeasibleError, NoEquilibriumError):
                response = game.best_response(index, {variables[1 - index]: value})
                curve[index, position] = np.asarray(response[variables[index]]).item()
        label = f"Best response of {name if game.players[index].name else f'player {name}'}"
        ax.plot(*curve, label=escape_text(label), **get_line_style(index))
    ax.plot(*point, "o", color=BLACK, label="Equilibrium")
    add_bottom_legend(ax)
    return ax


def _get_scalar_variables(game: Game) -> list[cp.Variable]:
    if not isinstance(game, Game):
        raise InputError(f"game must be an rg.Game, but has type {type(game).__name__}.")
    sizes = [sum(variable.size for variable in player.variables) for player in game.players]
    if sizes != [1, 1]:
        raise InputError(
            f"game must have two players with one scalar variable each, but has {len(sizes):,} "
            f"players with up to {max(sizes):,} scalars each."
        )
    return [player.variables[0] for player in game.players]


def _choose_range(variable: cp.Variable, strategy: float) -> tuple[float, float]:
    lower, upper = (np.asarray(bound).item() for bound in variable.get_bounds())
    low, high = sorted([0.0, DEFAULT_RANGE_MULTIPLE * strategy]) if strategy else (-1.0, 1.0)
    return max(low, lower), min(high, upper)
