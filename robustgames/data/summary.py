"""A small substitute for the rows of a data set, from which every squared loss can be computed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustgames.data.checks import Array
from robustgames.data.columns import FeatureNames
from robustgames.data.factor import (
    MAX_FACTOR_ENTRIES,
    MIN_TRUSTED_EIGENVALUE,
    GramFactor,
    check_column_norms,
    check_factor_size,
    compress_rows,
    compute_column_norms,
    compute_inverse_trace,
    factorize_rows,
)
from robustgames.data.lazy import is_dask_collection, reduce_blocks
from robustgames.data.rows import DataRows
from robustgames.data.sparse_rows import CenteredOperator
from robustgames.data.types import MatrixLike, VectorLike
from robustgames.display import Printable, SummaryTable
from robustgames.errors import InputError

# A dense factor of fewer entries is quick to compute, and serves every solver.
MIN_OPERATOR_FACTOR_ENTRIES = 250_000


@dataclass(frozen=True)
class CompressedRows:
    """At most d + 3 rows, on which every linear combination of the columns has its true norm.

    Attributes:
        ones: What the column of ones became.
        X: The features.
        y: The response.
        gap: z − y.
    """

    ones: Array
    X: Array
    y: Array
    gap: Array

    @property
    def target(self) -> Array:
        return self.y + self.gap


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Printable):
    """A factor of the Gram matrix of [1, X, y, z − y], where z is the attacker's target.

    The summaries of chunks of rows add up, with ``+`` or ``sum``, to the summary of all the rows.
    Sparse rows that are smaller than their factor are copied instead, and are factored only if a
    method needs that.

    Attributes:
        origin: A point near the rows [X, y, z − y]. The columns are measured from it, so that a
            large offset costs no digits.
        n_rows: The total weight of the rows.
        feature_names: The column names of X, or None.

    Examples:
        >>> import robustgames as rg
        >>> first = rg.Summary.from_arrays([[1.0], [2.0]], [1, 3], target=0)
        >>> total = first + rg.Summary.from_arrays([[6.0]], [5], target=0)
        >>> total.n_rows, total.feature_means.round(6)
        (3.0, array([3.]))
    """

    _data: GramFactor | DataRows
    origin: Array
    n_rows: float
    feature_names: FeatureNames = None

    @classmethod
    def from_arrays(
        cls,
        X: MatrixLike,
        y: VectorLike,
        target: VectorLike,
        sample_weight: VectorLike | None = None,
    ) -> Summary:
        """Summarize m rows of d features.

        Args:
            X: An array, data frame, sparse matrix or Dask array of shape (m, d).
            y: The response, of shape (m,).
            target: z, of shape (m,), or one number for all rows.
            sample_weight: A nonnegative weight for each row. An integer weight repeats the row.

        Returns:
            The summary, which shares no memory with the arguments.

        Raises:
            InputError: If a value is missing or not numeric, the lengths differ, or a size is past
                its limit.
        """
        if is_dask_collection(X):
            summary: Summary = reduce_blocks(_summarize_chunk, X, y, target, sample_weight)
            return summary
        return _summarize_chunk(X, y, target, sample_weight)

    @property
    def n_features(self) -> int:
        return len(self.origin) - 2

    @cached_property
    def _factor(self) -> GramFactor:
        data = self._data
        factor = data if isinstance(data, GramFactor) else factorize_rows(data, self.origin)
        factor.matrix.setflags(write=False)
        return factor

    @cached_property
    def _sparse_columns(self) -> tuple[CenteredOperator, Array, Array]:
        """For sparse rows: centered X, the centered columns y and z − y, and the means' offsets."""
        assert isinstance(self._data, DataRows)
        X, others = self._data.split_sparse_block(self.origin)
        ones = np.ascontiguousarray(others[:, 0])
        offsets = np.append(X.T @ ones, ones @ others[:, 1:]) / self.n_rows
        operator = CenteredOperator(X, ones, offsets[:-2], np.zeros((0, X.shape[1])))
        return operator, others[:, 1:] - np.outer(ones, offsets[-2:]), offsets

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self._data, DataRows)

    @cached_property
    def _means(self) -> Array:
        if self._is_sparse:
            means = self.origin + self._sparse_columns[2]
        else:
            first_row = self._factor.matrix[0]
            means = self.origin + first_row[1:] / (first_row[0] or 1.0)
        means.setflags(write=False)
        return means

    @property
    def feature_means(self) -> Array:
        """The weighted mean of each column of X."""
        return self._means[:-2]

    @property
    def response_mean(self) -> float:
        """The weighted mean of y."""
        return self._means.item(-2)

    @property
    def gap_mean(self) -> float:
        """The weighted mean of z − y."""
        return self._means.item(-1)

    @cached_property
    def squared_gap(self) -> float:
        """‖z − y‖²."""
        centered = self.get_centered_gap()
        return float(self.n_rows * self.gap_mean**2 + centered.dot(centered))

    @cached_property
    def feature_norms(self) -> Array:
        """The norm of each column of X, measured from the origin."""
        if not self._is_sparse:
            norms = self._factor.feature_norms
            return compute_column_norms(self._factor.matrix[:, 1:-2]) if norms is None else norms
        X = self._sparse_columns[0].X
        return np.sqrt(np.bincount(X.indices, X.data * X.data, X.shape[1]))

    @property
    def roundoff_factor(self) -> float:
        """How many times larger the summary's error is than that of a QR factorization."""
        return MIN_TRUSTED_EIGENVALUE**-0.5 if self._is_sparse else self._factor.roundoff_factor

    @cached_property
    def feature_condition(self) -> float:
        """The trace of the inverse scaled Gram matrix of the centered features, or infinity."""
        if self._is_sparse:
            return np.inf
        if (condition := self._factor.feature_condition) is not None:
            return condition
        X, norms = self.centered_rows.X, self.feature_norms
        if len(X) < self.n_features or not norms.all():
            return np.inf
        return compute_inverse_trace(X[: self.n_features] / norms)

    @cached_property
    def centered_rows(self) -> CompressedRows:
        """Dense compressed rows for the data less their means."""
        matrix = self._factor.matrix
        rows = matrix[1:, 1:] if len(matrix) > 1 else np.zeros((1, len(self.origin)))
        return CompressedRows(np.zeros(len(rows)), rows[:, :-2], rows[:, -2], rows[:, -1])

    def short_rows(self) -> CompressedRows:
        """Return dense compressed rows for the data. The first has the means."""
        centered, root_count = self.centered_rows, self.n_rows**0.5
        return CompressedRows(
            np.append(root_count, centered.ones),
            np.vstack([root_count * self.feature_means, centered.X]),
            np.append(root_count * self.response_mean, centered.y),
            np.append(root_count * self.gap_mean, centered.gap),
        )

    def get_centered_operator(self) -> tuple[Array | CenteredOperator, Array]:
        """Return centered X and y in their smaller form: sparse rows, or the compressed rows."""
        if self._is_sparse:
            operator, columns, _ = self._sparse_columns
            return operator, np.ascontiguousarray(columns[:, 0])
        return self.build_centered_matrix()

    def get_centered_gap(self) -> Array:
        """Return centered z − y on the rows of ``get_centered_operator``."""
        return self._sparse_columns[1][:, 1] if self._is_sparse else self.centered_rows.gap

    def build_centered_matrix(self) -> tuple[Array, Array]:
        """Return the compressed centered X and y, factoring sparse rows if necessary."""
        return self.centered_rows.X, self.centered_rows.y

    def get_feature_gram(self) -> Array | None:
        """Return the Gram matrix of centered X, if it was kept."""
        return None if self._is_sparse else self._factor.feature_gram

    def align_features(self, other: Summary) -> Summary:
        """Return this summary with its features in the other's order, by name if both have names.

        Raises:
            InputError: If the features differ.
        """
        names, expected = self.feature_names, other.feature_names
        if self.n_features != other.n_features:
            raise InputError(
                f"The new data has {self.n_features} features, and the old has {other.n_features}."
            )
        data = self._data
        if names is None or expected is None or names == expected:
            return Summary(data, self.origin, self.n_rows, expected or names)
        indices: dict[Hashable, int] = {name: j for j, name in enumerate(names)}
        if missing := [name for name in expected if name not in indices]:
            raise InputError(f"The new data lacks the column {missing[0]!r}.")
        order = np.array([*map(indices.get, expected), len(names), len(names) + 1])
        matrix = compress_rows(self._factor.matrix[:, [0, *order + 1]])
        factor = GramFactor(matrix, self._factor.roundoff_factor)
        return Summary(factor, self.origin[order], self.n_rows, expected)

    def rescale_features(self, scales: Array, constants: Mapping[int, float]) -> Summary:
        """Return the summary of X / scales, with the columns at some indices set to constants."""
        divisors = np.concatenate([[1], scales, [1, 1]])
        matrix, origin = self._factor.matrix / divisors, self.origin / divisors[1:]
        for index, value in constants.items():
            matrix[:, index + 1], origin[index] = 0, value
        factor = GramFactor(matrix, self._factor.roundoff_factor)
        return Summary(factor, origin, self.n_rows, self.feature_names)

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        other = other.align_features(self)
        check_factor_size(len(self._factor.matrix) + len(other._factor.matrix), self.n_features)
        # The heavier part's origin keeps an outlying chunk from setting the scale of the roundoff.
        origin = (self if self.n_rows >= other.n_rows else other).origin
        stack = np.vstack([self._shift_factor(origin), other._shift_factor(origin)])
        roundoff_factor = max(self._factor.roundoff_factor, other._factor.roundoff_factor)
        factor = GramFactor(compress_rows(stack), roundoff_factor)
        return Summary(factor, origin, self.n_rows + other.n_rows, other.feature_names)

    def __radd__(self, start: int) -> Summary:
        """Let ``sum`` add summaries."""
        return self if start == 0 else NotImplemented

    def _shift_factor(self, origin: Array) -> Array:
        matrix = self._factor.matrix.copy()
        matrix[0, 1:] += matrix[0, 0] * (self.origin - origin)
        return matrix

    def _build_summary_table(self) -> SummaryTable:
        facts = {"rows": f"{self.n_rows:,.10g}", "features": self.n_features}
        return SummaryTable("Summary", facts)


def _summarize_chunk(
    X: MatrixLike, y: VectorLike, target: VectorLike, sample_weight: VectorLike | None
) -> Summary:
    rows = DataRows.from_arguments(X, y, target, sample_weight)
    (row_count, feature_count), weight = rows.X.shape, rows.total_weight
    if weight == 0:
        # A game refuses an empty summary, but an empty chunk adds nothing to a sum.
        factor = GramFactor(np.zeros((1, feature_count + 3)))
        return Summary(factor, np.zeros(feature_count + 2), 0.0, rows.names)
    origin = rows.choose_origin()
    origin.setflags(write=False)
    entry_count = min(row_count, feature_count) * feature_count
    if isinstance(rows.X, np.ndarray) or min(entry_count, MAX_FACTOR_ENTRIES + 1) <= max(
        min(rows.X.nnz, MAX_FACTOR_ENTRIES), MIN_OPERATOR_FACTOR_ENTRIES
    ):
        return Summary(factorize_rows(rows, origin), origin, weight, rows.names)
    weights = None if rows.weights is None else rows.weights.copy()
    rows = DataRows(rows.X.astype(float), rows.y.copy(), rows.gap, weights, rows.names)
    summary = Summary(rows, origin, weight, rows.names)
    with np.errstate(all="ignore"):
        other_norms = compute_column_norms(summary._sparse_columns[1])
        check_column_norms(
            rows, origin, np.hstack([weight**0.5, summary.feature_norms, other_norms])
        )
    return summary
