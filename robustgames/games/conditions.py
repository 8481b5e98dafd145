"""The joint optimality conditions of all players.

With F_j = ∂cost_i/∂x_j for the owner i of x_j, they are F(x) = B(x)ᵀy, s(x) ∈ K, y ∈ K* and
s(x)·y = 0. B is the Jacobian G of s, without other players' columns in a player's own rows.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import spsolve

from robustgames.convex.dcp.derivatives import TapeRecorder
from robustgames.convex.dcp.derivatives_forms import LinearForm, stack_forms
from robustgames.convex.dcp.derivatives_matrices import Matrix, build_matrix, convert_matrix
from robustgames.convex.dcp.derivatives_tape import Operation, Tape, TapeEvaluation
from robustgames.convex.linalg import Indices
from robustgames.convex.program.cone_program import PrimalDualPoint
from robustgames.convex.program.matrix_entries import MatrixEntries
from robustgames.convex.solvers.smoothing_matrix import SystemJacobian
from robustgames.data.checks import Array, Mask
from robustgames.errors import InputError
from robustgames.games.declaration import GameDeclaration, LeafValues
from robustgames.games.recording import GameRecorder, LiftingMode
from robustgames.games.rows import ConstraintRows
from robustgames.games.shear import Shear

# The adjoints are a dense array with one row for each operation and one column for each player.
MAX_ADJOINT_ENTRIES = 50_000_000
# Dense linear algebra is quicker up to this many variables and rows, or from this density of J.
MAX_DENSE_ORDER = 300
MIN_DENSE_FRACTION = 0.25
MAX_DENSE_ENTRIES = 20_000_000


class JointConditions:
    """A game's optimality conditions at fixed values of its Parameters, in the user's units.

    The first three arguments are those of ``GameRecorder``. ``choose_shear`` may change the
    declaration's variables, and x then holds the new ones.

    Attributes:
        columns: The recorder's column of each entry of x. The declaration's variables come first.
        declared_size: The number of entries of x that belong to the declaration's variables.
        owners: The owner of each entry of x.
        rows: The constraints.
        G, B, h: The affine part of s, and that part of B.
        cost_weights, row_weights: The coefficient of each result of the tape in each owner's cost,
            and in each nonlinear row.
        tape: The operations, other than those of the quadratic terms of the costs.
        quadratic_jacobian, offset: The part of F that is affine in x.
        is_nonlinear_row: Whether each row of s depends on the tape.
    """

    def __init__(
        self,
        declaration: GameDeclaration,
        constants: LeafValues,
        lifting: LiftingMode = LiftingMode.NONE,
        choose_shear: Callable[[GameRecorder], Shear | None] = lambda _: None,
    ) -> None:
        self.declaration, self.constants = declaration, constants
        self.recorder = recorder = GameRecorder(declaration, constants, lifting)
        self.shear = choose_shear(recorder)
        if self.shear is not None:
            recorder.transform_forms(self.shear.transform_form)
        columns, owners = zip(*recorder.owned_columns, strict=True)
        self.columns = np.concatenate(columns)
        self.owners = np.repeat(owners, list(map(len, columns)))
        self.size = self.columns.size
        self.declared_size = sum(map(len, columns[: recorder.shared_owner]))
        self.costs = stack_forms(recorder.costs)
        self._check_data()
        self.rows = ConstraintRows(recorder)
        self.cones = self.rows.cones

        is_reused = self._mark_columns([self.rows.form, *self._list_operands(recorder.operations)])
        groups: tuple[list[Operation], list[Operation]] = [], []
        for operation in recorder.operations:
            is_folded = operation.is_quadratic() and not is_reused[operation.result.columns].any()
            groups[is_folded].append(operation)
        self.tape, quadratic_tape = (Tape(g, self.columns, recorder.column_count) for g in groups)
        self.cost_weights = self._extract_cost_weights(self.tape)
        self._fold_quadratic_terms(quadratic_tape)

        rows, x_stop = self.rows.form.renumber_columns(self.tape.new_columns), 1 + self.size
        self.is_nonlinear_row = np.bincount(rows.rows, rows.columns >= x_stop, rows.size) > 0
        self.is_affine = not self.tape.size
        self.is_dense = self._is_dense_quicker()
        self.quadratic_jacobian: Matrix = convert_matrix(
            self.quadratic_jacobian, dense=self.is_dense
        )
        self.h = rows.to_matrix(1, dense=True)[:, 0]
        is_small = self.is_dense and rows.size * self.size <= MAX_DENSE_ORDER**2
        self.G = rows.to_matrix(x_stop, 1, dense=is_small)
        self.B = self.remove_other_columns(self.G)
        self.row_weights = None
        if self.is_nonlinear_row.any():
            stop, dense = x_stop + self.tape.size, self.tape.is_dense
            self.row_weights = rows.to_matrix(stop, x_stop, dense=dense)[self.is_nonlinear_row]

    def evaluate(self, point: PrimalDualPoint, thresholds: Array | None = None) -> ConditionValues:
        """Return the conditions at a point. ``thresholds`` are those of ``TapeEvaluation``."""
        return ConditionValues(self, point, thresholds)

    def extract_values(self, x: Array) -> dict[Any, Array]:
        """Return the value of each variable of the declaration."""
        values, x = {}, self._extract_declared(x)
        pairs = zip(self.declaration.variables, self.recorder.variable_forms, strict=True)
        for variable, form in pairs:
            entries = np.bincount(form.rows, x[form.columns - 1], form.size)
            values[variable] = entries.reshape(variable.shape, order="F")
        return values

    def insert_values(self, x: Array, values: LeafValues) -> Array:
        """Return a copy of x in which some variables of the declaration have the given values."""
        declared = self._extract_declared(x)
        pairs = zip(self.declaration.variables, self.recorder.variable_forms, strict=True)
        for variable, form in pairs:
            if variable in values:
                declared[form.columns - 1] = values[variable].ravel(order="F")[form.rows]
        if self.shear is not None:
            declared = spsolve(self.shear.matrix, declared)
        return np.concatenate([declared, x[self.declared_size :]])

    def _extract_declared(self, x: Array) -> Array:
        declared = x[: self.declared_size]
        return declared.copy() if self.shear is None else np.asarray(self.shear.matrix @ declared)

    def tighten_epigraphs(self, x: Array) -> Array:
        """Return x with each lifted variable that an operation reads set equal to its atom."""
        if not self.recorder.lifted_atoms:
            return x
        is_read = self._mark_columns(self._list_operands(self.tape.operations))
        is_read[self.columns[MatrixEntries.from_matrix(self.quadratic_jacobian)[1]]] = True
        atoms = [(t, atom) for t, atom in self.recorder.lifted_atoms if is_read[t].any()]
        evaluator = TapeRecorder({**self.constants, **self.extract_values(x)})
        x = x.copy()
        for columns, atom in atoms:
            x[self.tape.new_columns[columns] - 1] = evaluator.evaluate(atom).ravel(order="F")
        return x

    @cached_property
    def bound_entries(self) -> tuple[Indices, Indices, Array]:
        """The row, the column and the coefficient of each linear inequality in one own variable."""
        rows, columns, values = MatrixEntries.from_matrix(self.B)
        is_bound = np.bincount(MatrixEntries.from_matrix(self.G)[0], minlength=self.h.size) == 1
        is_bound &= self.cones.is_inequality & ~self.is_nonlinear_row
        return rows[is_bound[rows]], columns[is_bound[rows]], values[is_bound[rows]]

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and the upper bound that ``bound_entries`` put on each entry of x."""
        rows, columns, values = self.bound_entries
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        limits = -self.h[rows] / values + 0.0
        np.maximum.at(lower, columns[values > 0], limits[values > 0])
        np.minimum.at(upper, columns[values < 0], limits[values < 0])
        return lower, upper

    def _check_data(self) -> None:
        operands = self._list_operands(self.recorder.operations)
        if not all(np.isfinite(form.values).all() for form in [self.costs, *operands]):
            raise InputError(
                "A coefficient is NaN or infinite in "
                f"{self.declaration.find_nonfinite_part(self.constants)}, but must be finite."
            )

    def _list_operands(self, operations: list[Operation]) -> list[LinearForm]:
        return [form for item in operations for form in (item.argument, item.factor)]

    def _mark_columns(self, forms: list[LinearForm]) -> Mask:
        is_used = np.zeros(self.recorder.column_count, dtype=bool)
        for form in forms:
            is_used[form.columns] = True
        return is_used

    def _extract_cost_weights(self, tape: Tape) -> Array:
        if (entry_count := tape.size * self.costs.size) > MAX_ADJOINT_ENTRIES:
            raise InputError(
                f"The game has {tape.size:,} nonlinear scalar terms and {self.costs.size - 1:,} "
                f"players, whose product is {entry_count:,}, but it can be at most "
                f"{MAX_ADJOINT_ENTRIES:,}."
            )
        costs, x_stop = self.costs.renumber_columns(tape.new_columns), 1 + self.size
        weights: Array = costs.to_matrix(x_stop + tape.size, x_stop, dense=True).T
        return weights

    def _fold_quadratic_terms(self, tape: Tape) -> None:
        evaluation = TapeEvaluation(tape, np.zeros(self.size))
        weights = self._extract_cost_weights(tape)
        self.offset, self.offset_magnitudes = evaluation.compute_gradient(weights, self.owners)
        self.quadratic_jacobian = evaluation.compute_hessian(weights, self.owners)
        indices = tape.new_columns[self.costs.columns] - 1
        is_own = (indices >= 0) & (indices < self.size)
        is_own[is_own] = self.owners[indices[is_own]] == self.costs.rows[is_own]
        indices, values = indices[is_own], self.costs.values[is_own]
        self.offset += np.bincount(indices, values, self.size)
        self.offset_magnitudes += np.bincount(indices, abs(values), self.size)

    def _is_dense_quicker(self) -> bool:
        order = self.size + self.rows.form.size
        if order <= MAX_DENSE_ORDER:
            return True
        with np.errstate(all="ignore"):
            evaluation = TapeEvaluation(self.tape, np.linspace(1, 2, self.size))
            adjoints = evaluation.compute_adjoints(self.cost_weights)
            hessian = evaluation.compute_hessian(adjoints, self.owners)
        nonzero_count = self.rows.form.values.size + sum(
            np.count_nonzero(part) if isinstance(part, np.ndarray) else part.nnz
            for part in (self.quadratic_jacobian, hessian)
        )
        curved_count = int(np.count_nonzero(~self.cones.is_inequality))
        is_small = max(order * self.size, (self.size + curved_count) ** 2) <= MAX_DENSE_ENTRIES
        return bool(is_small and nonzero_count >= MIN_DENSE_FRACTION * self.size**2)

    def remove_other_columns(self, G: Matrix) -> Matrix:
        """Return the B of a G, which is the same object if no entry has to be removed."""
        rows, columns, values = MatrixEntries.from_matrix(G)
        row_owners = self.rows.owners[rows]
        is_own = (row_owners == self.owners[columns]) | (row_owners == self.recorder.shared_owner)
        if is_own.all():
            return G
        entries = rows[is_own], columns[is_own], values[is_own]
        return build_matrix(*entries, G.shape, dense=isinstance(G, np.ndarray))


class ConditionValues:
    """The joint conditions at one point.

    Attributes:
        stationarity: F(x) − B(x)ᵀy.
        slack: s(x).
        gradient_magnitudes: For each entry of F, the sum of the sizes of its terms, apart from
            those of ``quadratic_jacobian``.
    """

    def __init__(
        self, conditions: JointConditions, point: PrimalDualPoint, thresholds: Array | None
    ) -> None:
        self._conditions = conditions
        x, y = point
        self.stationarity = conditions.quadratic_jacobian @ x + conditions.offset
        self.stationarity -= conditions.B.T @ y
        self.slack = conditions.G @ x + conditions.h
        self.gradient_magnitudes = conditions.offset_magnitudes
        if conditions.is_affine:
            return
        self._evaluation = TapeEvaluation(conditions.tape, x, thresholds)
        weights = conditions.cost_weights
        if conditions.row_weights is not None:
            rows = conditions.is_nonlinear_row
            self.slack[rows] += conditions.row_weights @ self._evaluation.values
            owners = conditions.rows.owners[rows, None]
            is_bound = owners == np.arange(weights.shape[1])
            is_bound |= owners == conditions.recorder.shared_owner
            weights = weights - conditions.row_weights.T @ (y[rows, None] * is_bound)
        self._adjoints = self._evaluation.compute_adjoints(weights)
        gradient, magnitudes = self._evaluation.compute_gradient(self._adjoints, conditions.owners)
        self.stationarity += gradient
        self.gradient_magnitudes = self.gradient_magnitudes + magnitudes

    def linearize(self) -> SystemJacobian:
        """Return the derivatives of ``stationarity`` and ``slack``."""
        conditions, dense = self._conditions, self._conditions.is_dense
        J, B, G = conditions.quadratic_jacobian, conditions.B, conditions.G
        if conditions.is_affine:
            return SystemJacobian(J, B, G)
        hessian = self._evaluation.compute_hessian(self._adjoints, conditions.owners)
        if conditions.row_weights is not None:
            block = conditions.row_weights @ self._evaluation.compute_jacobian()
            rows, columns, values = MatrixEntries.from_matrix(block)
            rows = conditions.is_nonlinear_row.nonzero()[0][rows]
            G = G + build_matrix(rows, columns, values, G.shape, dense=isinstance(G, np.ndarray))
            B = conditions.remove_other_columns(G)
        return SystemJacobian(J + convert_matrix(hessian, dense=dense), B, G)
