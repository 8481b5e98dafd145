"""A cone program in units where its variables and rows have size 1."""

from dataclasses import dataclass

import numpy as np

from robustgames.convex.program.cone_program import ConeProgram, PrimalDualPoint
from robustgames.data.checks import Array

MAX_SCALE = 1e300


def infer_variable_scales(program: ConeProgram, known_scales: Array) -> Array:
    """Give each remaining variable the size of the terms that it shares a row or a cone with.

    Args:
        program: The constraints.
        known_scales: Typical sizes of the first variables. Zero means unknown.

    Returns:
        A positive size for every variable.
    """
    rows, columns, _ = program.entries
    scales = np.zeros(program.variable_count)
    scales[: len(known_scales)] = known_scales
    constants = abs(program.h)
    while not scales.all():
        is_unknown = scales[columns] == 0
        terms = program.compute_row_sizes(scales)
        # A bound such as t ≤ 1e9 may be far from binding, so it is the last source of a size.
        is_bound = (terms == 0) & (np.bincount(rows, is_unknown, len(terms)) > 0)
        largest = program.cones.spread_block_maximum(terms + constants)
        for sizes in terms + constants * ~is_bound, terms + constants, largest:
            sizes = program.cones.infer_row_sizes(sizes)
            usable = is_unknown & (sizes[rows] > 0)
            if usable.any():
                break
        else:
            unknown = scales == 0
            scales[np.argmax(np.bincount(columns, is_unknown, len(scales)) + unknown)] = 1
            scales[unknown & (np.bincount(columns, minlength=len(scales)) == 0)] = 1
            continue
        inferred = np.full(len(scales), np.inf)
        # A size that overflows or underflows must still become known, or the loop would not end.
        ratios = (sizes[rows[usable]] / program.magnitudes[usable]).clip(1 / MAX_SCALE, MAX_SCALE)
        np.minimum.at(inferred, columns[usable], ratios)
        scales = np.where(inferred < np.inf, inferred, scales)
    return scales


@dataclass(frozen=True)
class ScaledProgram:
    """A program in x / ``variable_scales``, with its cost divided by ``objective_scale``."""

    program: ConeProgram
    variable_scales: Array
    row_scales: Array
    objective_scale: float

    @classmethod
    def from_scales(
        cls, program: ConeProgram, variable_scales: Array, objective_scale: float = 1.0
    ) -> ScaledProgram:
        """Scale the variables as given, and then each row by its largest term."""
        rows, columns, values = program.entries
        values = values * variable_scales[columns]
        sizes = abs(program.h)
        np.maximum.at(sizes, rows, abs(values))
        if not sizes.all():
            sizes = program.cones.infer_row_sizes(sizes)
        row_scales, cones = program.cones.balance_rows(sizes + (sizes == 0))
        scaled = ConeProgram(
            program.entries._replace(values=values / row_scales[rows]),
            program.h / row_scales,
            cones,
            program.cost * variable_scales / objective_scale,
        )
        return cls(scaled, variable_scales, row_scales, objective_scale)

    def scale_point(self, point: PrimalDualPoint) -> PrimalDualPoint:
        y = point.y * self.row_scales / self.objective_scale
        return PrimalDualPoint(point.x / self.variable_scales, y)

    def unscale_point(self, point: PrimalDualPoint) -> PrimalDualPoint:
        y = point.y * self.objective_scale / self.row_scales
        return PrimalDualPoint(point.x * self.variable_scales, y)
