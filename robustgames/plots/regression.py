"""The plot of a two-dimensional Θ, with the regression game's objective and solutions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from robustgames.data.checks import Array
from robustgames.errors import InputError
from robustgames.plots import style
from robustgames.plots.outline import RESOLUTION, Viewport
from robustgames.plots.style import check_limits
from robustgames.regression.game import RegressionGame
from robustgames.regression.results import LinearModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_SIZE = 200
# A penalty is evaluated in CVXPY, one point at a time.
_PENALTY_GRID_SIZE = 41
# Θ is clipped outside the view, so that the clipped edge is not mistaken for its boundary.
_CLIP_FACTOR = 1.1
# Sides that agree to this relative tolerance were made equal, and differ only by roundoff.
_SQUARE_TOLERANCE = 1e-6
# The fraction of the view that each contour encloses. Squaring spaces them evenly.
_CONTOUR_QUANTILES = np.linspace(0.06, 0.95, 9) ** 2


def feasible_set(
    game: RegressionGame,
    *,
    matched: bool = False,
    limits: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot Θ, the contours of Eq. 15, the equilibrium, and the robust counterpart's solution.

    Args:
        game: A game with two features. Its Θ may be unbounded, a segment or a point.
        matched: Whether the robust counterpart has the matched radius, at which the two solutions
            coincide.
        limits: The view, as ((left, right), (bottom, top)). By default it contains both solutions,
            the origin and the nearby extreme points of Θ, or only Θ if that is very small.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        InputError: If ``game`` does not have two features or depends on the intercept, or
            ``limits`` is invalid.

    Examples:
        >>> import robustgames as rg
        >>> X, y = [[1, 0], [0, 1], [2, 2]], [1, 2, 5]
        >>> game = rg.RegressionGame(X, y, 9, n_learners=2, attack_prob=0.5, attack_cost=20)
        >>> ax = feasible_set(game.replace(constraints=rg.sets.Box(0, 1)))
        >>> ax.get_legend().get_texts()[2].get_text()
        'Equilibrium'
    """
    if not isinstance(game, RegressionGame):
        raise InputError(f"game must be an rg.RegressionGame, but is a {type(game).__name__}.")
    if game.summary.n_features != 2:
        raise InputError(
            f"feasible_set draws two coefficients, but the game has {game.summary.n_features}. "
            "Declare a game on two columns, or use coefficient_path."
        )
    if game.takes_intercept:
        raise InputError(
            "feasible_set draws the plane of θ, but this game's constraints or penalty take "
            "intercept, which is a third dimension. Use coefficient_path."
        )
    equilibrium, robust = (
        problem.solve(tol=RESOLUTION).theta for problem in (game, game.robust_counterpart(matched))
    )
    if limits is None:
        unconstrained = game.replace(constraints=None, penalty=None).solve(tol=RESOLUTION).theta
        view = Viewport.from_solutions(game, np.array([equilibrium, robust, unconstrained, [0, 0]]))
    else:
        view = Viewport(game, *check_limits(limits).T)
    vertices = () if game.constraints is None else view.scale_size(_CLIP_FACTOR).compute_outline()
    xs, ys = np.linspace(
        view.lower, view.upper, _GRID_SIZE if game.penalty is None else _PENALTY_GRID_SIZE
    ).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    excess = _evaluate_objective(game, grid) - _evaluate_objective(game, equilibrium)

    names = game.feature_names
    xlabel, ylabel = (
        rf"$\theta_{j}$" if names is None else f"Coefficient of {style.escape_text(names[j])}"
        for j in range(2)
    )
    ax = style.prepare_axes(ax, xlabel, ylabel)
    if len(vertices):
        _draw_set(ax, np.array(vertices), view)
    _draw_contours(ax, xs, ys, excess)
    ax.plot(*equilibrium, "*", label="Equilibrium", color=style.VERMILION, markersize=14, zorder=5)
    ax.plot(
        *robust,
        "o",
        label=f"Robust counterpart ({'matched radius' if matched else 'Eq. 22'})",
        color=style.BLACK,
        fillstyle="none",
        markersize=11,
        markeredgewidth=1.5,
        zorder=6,
    )
    ax.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    if np.ptp(view.size) < _SQUARE_TOLERANCE * view.size[0]:
        ax.set_aspect("equal")
    ax.locator_params(nbins=6)
    style.add_bottom_legend(ax)
    return ax


def _evaluate_objective(game: RegressionGame, thetas: Array) -> Array:
    """Return Eq. 15 and the penalty at the optimal intercept, for each θ along the last axis."""
    rows = game.summary.centered_rows if game.fit_intercept else game.summary.short_rows()
    loss = np.sum((rows.y - thetas @ rows.X.T) ** 2, axis=-1)
    w, cost = thetas[..., game.attackable], np.asarray(game.attack_cost)
    matrix = np.eye(2) if cost.ndim == 0 else np.diag(cost) if cost.ndim == 1 else cost
    H = np.linalg.inv(matrix[np.ix_(game.attackable, game.attackable)])
    values = loss + game.quartic_weight * np.vecdot(w @ H, w) ** 2
    if game.penalty is not None:
        values += np.apply_along_axis(lambda t: game.compute_penalty(LinearModel(t)), -1, thetas)
    return np.asarray(values)


def _draw_set(ax: Axes, vertices: Array, view: Viewport) -> None:
    """Draw Θ as a marker, a segment or a polygon, according to its dimension."""
    options: dict[str, Any] = {"label": r"$\Theta$", "gid": "feasible set"}
    centered = (vertices - vertices.mean(axis=0)) / view.size
    length, width = np.ptp(centered @ np.linalg.svd(centered)[2].T, axis=0)
    if length < RESOLUTION:
        ax.plot(*vertices.T, "s", color=style.SKY, markersize=17, **options)
    elif width < RESOLUTION:
        ax.plot(*vertices.T, color=style.BLUE, linewidth=3, **options)
    else:
        ax.fill(*vertices.T, facecolor=(style.SKY, 0.3), edgecolor=style.BLUE, lw=2, **options)


def _draw_contours(ax: Axes, xs: Array, ys: Array, excess: Array) -> None:
    """Draw the level set through the equilibrium, where ``excess`` is 0, and others in gray."""
    finite = excess[np.isfinite(excess)]  # A penalty is infinite outside its domain.
    if not finite.size or np.ptp(finite) == 0:
        return
    levels = np.unique(np.quantile(finite, _CONTOUR_QUANTILES))
    ax.contour(xs, ys, excess, levels, colors="0.65", linewidths=0.7, linestyles="solid")
    ax.plot([], [], color="0.65", linewidth=0.7, label="Contours of the objective")
    if finite.min() < 0 < finite.max():
        ax.contour(xs, ys, excess, [0], colors=style.VERMILION, linewidths=1.2)
