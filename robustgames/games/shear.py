"""A change of each player's variables that separates nearly dependent columns of its data.

In y − Xθ − b, a column of X with a large offset is nearly parallel to the column of ones. The
Jacobian of the game squares that ill-conditioning, and loses the direction between the two. With
b = b′ − mean·θ the columns are centered before anything is squared. In general, a column that is
nearly a combination of others has that combination subtracted.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from robustgames.convex.dcp.derivatives_forms import LinearForm, stack_forms
from robustgames.convex.linalg import Indices
from robustgames.data.checks import EPS, Array, Mask
from robustgames.games.recording import GameRecorder

# Maps unit columns, their order and which are bounded to a basis and the columns near its span.
type _Split = Callable[[Array, Indices, Mask], tuple[Indices, Indices]]

# A unit column this close to one unbounded column is separated from it, which changes no bound.
MAX_PARALLEL_DISTANCE = 0.05
# Any column this close to the span of others is separated too, in at most this many passes.
MAX_SPAN_DISTANCE, SPAN_PASS_COUNT = 1e-3, 3
# A distance below this share of the terms that were subtracted is an exact dependency.
DEPENDENCY_TOLERANCE = 16 * EPS
# The relative error that rounding leaves in those terms, on average over the rows.
TYPICAL_ROUNDOFF = EPS / 8
# Past this number of rows × columns², the factorizations would outlast the solve.
MAX_FACTORIZATION_WORK = 2e9


@dataclass(frozen=True)
class Shear:
    """The declared variables x, as ``matrix @ x′`` for the variables x′ that the solvers use.

    Attributes:
        matrix: A sparse matrix with a determinant of 1.
        roundoff: The largest relative error that rounding leaves in a separated column.
    """

    matrix: sp.csc_array
    roundoff: float

    def transform_form(self, form: LinearForm) -> LinearForm:
        """Return a form in x′, whose terms have already cancelled."""
        stop = 1 + self.matrix.shape[0]
        is_other = (form.columns == 0) | (form.columns >= stop)
        product = sp.coo_array(form.to_matrix(stop, 1, dense=False) @ self.matrix)
        parts = form.rows, form.columns, form.values
        added = product.row, product.col + 1, product.data
        rows, columns, values = (
            np.append(part[is_other], extra) for part, extra in zip(parts, added, strict=True)
        )
        return LinearForm(form.size, rows, columns, values, form.depth)


def find_shear(recorder: GameRecorder) -> Shear | None:
    """Return the change of variables, or None if no player's columns are nearly dependent."""
    groups = [columns - 1 for columns, _ in recorder.owned_columns[: recorder.shared_owner]]
    if max(map(len, groups), default=0) < 2:
        return None
    size, constraints = sum(map(len, groups)), [group.form for group in recorder.row_groups]
    operands = [form for item in recorder.operations for form in (item.argument, item.factor)]
    # A form with one term in each row, such as a ridge penalty's, has no columns to compare.
    forms = [form for form in operands if len(form.values) > form.size]
    operand_count, rows = sum(form.size for form in forms), stack_forms(constraints)
    matrix = stack_forms([*forms, rows]).to_matrix(1 + size, 1, dense=False).tocsc()
    is_bounded = _mark_bounded_variables(rows, size)
    results = [
        _separate_columns(_extract_block(matrix, columns, operand_count), is_bounded[columns])
        for columns in groups
    ]
    if not (roundoff := max(roundoff for _, roundoff in results)):
        return None
    blocks = (sp.csc_array(block) for block, _ in results)
    return Shear(sp.block_diag(list(blocks), format="csc"), roundoff)


def _mark_bounded_variables(rows: LinearForm, size: int) -> Mask:
    is_variable = rows.columns > 0
    is_bound = np.bincount(rows.rows, is_variable, rows.size)[rows.rows] == 1
    return np.bincount(rows.columns[is_bound], minlength=1 + size)[1 : 1 + size] > 0


def _extract_block(matrix: sp.csc_array, columns: Indices, operand_count: int) -> Array:
    """Return some consecutive columns, on the operands' rows and the fullest of the other rows.

    A short constraint on the intercept would hide its dependency, and may well be inactive.
    """
    if len(columns) < 2:
        return np.zeros((0, len(columns)))
    starts = matrix.indptr[columns[0] : columns[-1] + 2]
    rows, values = matrix.indices[starts[0] : starts[-1]], matrix.data[starts[0] : starts[-1]]
    counts = np.bincount(rows)
    is_full = 2 * counts > max(int(counts.max(initial=0)), 2)
    is_full[:operand_count] = counts[:operand_count] > 0
    row_count, is_kept = int(np.count_nonzero(is_full)), is_full[rows]
    if row_count * len(columns) ** 2 > MAX_FACTORIZATION_WORK or not np.isfinite(values).all():
        return np.zeros((0, len(columns)))
    block = np.zeros((row_count, len(columns)))
    positions = np.arange(len(columns)).repeat(np.diff(starts))
    block[is_full.cumsum()[rows[is_kept]] - 1, positions[is_kept]] = values[is_kept]
    return block


def _separate_columns(block: Array, is_bounded: Mask) -> tuple[Array | sp.dia_array, float]:
    """Return T for which block @ T has no nearly dependent columns, and its roundoff or zero."""
    count = block.shape[1]
    if len(block) < 2:
        return sp.eye_array(count), 0.0
    T, term_norms, roundoff = np.eye(count), np.linalg.norm(block, axis=0), 0.0

    def subtract_combinations(split: _Split, limit: float) -> bool:
        """Separate the columns that are nearer than ``limit``, and return whether there are any."""
        nonlocal roundoff
        norms = np.linalg.norm(block, axis=0)
        unit = block / (norms + (norms == 0))
        # Unbounded and short columns, such as an intercept's, are the best to subtract.
        order = np.lexsort((norms, is_bounded))
        basis, others = split(unit, order[norms[order] > 0], is_bounded)
        if not len(others):
            return False
        C = np.linalg.lstsq(unit[:, basis], block[:, others])[0] / norms[basis, None]
        remainders = block[:, others] - block[:, basis] @ C
        distances = np.linalg.norm(remainders, axis=0)
        terms = term_norms[others] + term_norms[basis] @ abs(C)
        is_near = (distances > DEPENDENCY_TOLERANCE * terms) & (distances < limit * norms[others])
        others, terms = others[is_near], terms[is_near]
        block[:, others], term_norms[others] = remainders[:, is_near], terms
        T[:, others] -= T[:, basis] @ C[:, is_near]
        roundoff = float(np.max(TYPICAL_ROUNDOFF * terms / distances[is_near], initial=roundoff))
        return bool(len(others))

    subtract_combinations(_split_by_direction, MAX_PARALLEL_DISTANCE)
    for _ in range(SPAN_PASS_COUNT):
        if not subtract_combinations(_split_by_span, MAX_SPAN_DISTANCE):
            break
    return T, roundoff


def _split_by_direction(unit: Array, order: Indices, is_bounded: Mask) -> tuple[Indices, Indices]:
    """Return the unbounded column to which the most columns are nearly parallel, and those."""
    if not len(candidates := order[~is_bounded[order]]):
        return candidates, candidates
    is_parallel = (unit[:, candidates].T @ unit) ** 2 > 1 - MAX_PARALLEL_DISTANCE**2
    is_parallel[np.arange(len(candidates)), candidates] = False
    best = is_parallel.sum(axis=1).argmax()
    return candidates[[best]], is_parallel[best].nonzero()[0]


def _split_by_span(unit: Array, order: Indices, is_bounded: Mask) -> tuple[Indices, Indices]:
    """Return the columns that are far from the span of the earlier ones, and the others."""
    distances = np.zeros(len(order))
    diagonal = np.linalg.qr(unit[:, order], mode="r").diagonal()
    distances[: len(diagonal)] = abs(diagonal)
    return order[distances >= MAX_SPAN_DISTANCE], order[distances < MAX_SPAN_DISTANCE]
