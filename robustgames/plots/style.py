"""Colors, axes, legends and text escaping that all the plots share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from robustgames.data.checks import Array, check_finite, convert_to_float_array
from robustgames.errors import InputError
from robustgames.extras import import_optional

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The palette of Okabe and Ito, whose colors stay distinct under common color vision deficiencies.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, YELLOW, BLACK = "#CC79A7", "#56B4E9", "#F0E442", "#000000"
GREY = "#DDDDDD"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK)

AXIS_LABELS = {
    "attack_prob": r"Attack probability $\beta$",
    "attack_cost": r"Attack cost $\lambda$",
    "n_learners": r"Number of learners $n$",
}

# A logarithmic axis needs at least this ratio between the largest and smallest value.
_MIN_LOGARITHMIC_RATIO = 50
_DASHES = ("-", "--", "-.", ":")


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Return ``ax``, or the axes of a new figure, with both labels set."""
    if ax is None:
        ax = cast("Axes", import_optional("matplotlib.pyplot").subplots(layout="constrained")[1])
    elif not isinstance(ax, import_optional("matplotlib.axes").Axes):
        raise InputError(f"ax must be one matplotlib Axes, but is a {type(ax).__name__}.")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def is_logarithmic(x: Array) -> bool:
    """Return whether these ascending values would cluster at one end of a linear axis."""
    return bool(x[0] > 0 and x[-1] >= _MIN_LOGARITHMIC_RATIO * x[0] and np.median(x) < x[-1] / 4)


def get_line_style(index: int) -> dict[str, Any]:
    """Return the color and dash pattern of a legend's line. The pattern changes after 7 lines."""
    cycle, color_index = divmod(index, len(PALETTE))
    return {"color": PALETTE[color_index], "linestyle": _DASHES[cycle % len(_DASHES)]}


def select_tick_indices(count: int, max_ticks: int) -> range:
    """Return at most ``max_ticks`` evenly spaced indices below ``count``."""
    return range(0, count, math.ceil(count / max_ticks))


def add_side_legend(ax: Axes) -> None:
    """Add a legend to the right of the axes, where it covers no data."""
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def add_bottom_legend(ax: Axes, **entries: Any) -> None:
    """Add a legend under the axis label, for a few long entries."""
    # The pad is in units of the font, so it clears the label at any size of axes.
    options: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "borderaxespad": 4.5,
    }
    ax.legend(**entries, **options, ncols=2, frameon=False, fontsize="small")


def escape_text(text: object) -> str:
    """Escape a user's text, such as a column name, so that matplotlib shows it unchanged.

    Text between dollar signs would be typeset, and a legend would drop a label that starts with
    an underscore, so such a label gets a zero-width space in front.
    """
    escaped = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * escaped.startswith("_") + escaped


def check_limits(limits: ArrayLike) -> Array:
    """Return the range of each axis, as the rows of a 2×2 array."""
    ranges = check_finite("limits", convert_to_float_array("limits", limits))
    if ranges.shape != (2, 2) or not (ranges[:, 0] < ranges[:, 1]).all():
        raise InputError(
            "limits must be ((left, right), (bottom, top)) with left < right and bottom < top, "
            f"but is {limits!r:.80}."
        )
    return ranges
