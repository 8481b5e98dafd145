"""Where the entries of an atom's arguments go, in CVXPY's column-major order."""

from math import prod
from typing import Any

import numpy as np
import scipy.sparse

from robustgames.convex.linalg import Indices


def build_index_grid(shape: tuple[int, ...], start: int = 0) -> Indices:
    """Return an array of this shape that holds each entry's position, counted from ``start``."""
    return np.arange(start, start + prod(shape)).reshape(shape, order="F")


def find_source_entries(selection: Any) -> Indices:
    """Return the position of each entry of a selection atom among all its arguments' entries.

    An entry that the atom sets to zero, as ``diag`` does, has the position −1.
    """
    grids, start = [], 1
    for argument in selection.args:
        grids.append(build_index_grid(argument.shape, start))
        start += argument.size
    sources = selection.numeric(grids)
    dense = sources.toarray() if scipy.sparse.issparse(sources) else sources
    return np.asarray(dense, dtype=np.intp).ravel(order="F") - 1


def find_reduced_entries(reduction: Any) -> Indices:
    """Return, for each entry of an atom's first argument, the entry of the atom that it enters."""
    argument = reduction.args[0]
    if reduction.size == 1:
        return np.zeros(argument.size, np.intp)
    shape = build_index_grid(argument.shape).sum(reduction.axis, keepdims=True).shape
    return np.broadcast_to(build_index_grid(shape), argument.shape).ravel(order="F")
