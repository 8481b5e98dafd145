"""Sequential quadratic programming on a ``Composite``, with its kinks smoothed less and less.

Each step factors one dense matrix of order d, however many entries the terms have. A conic solver
would have an auxiliary variable for each entry.
"""

from collections.abc import Iterator
from itertools import islice
from math import log2

import numpy as np

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.composite import Composite, ConvexSum, NormSum, SmoothTerm
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import Candidate, SolverResult
from robustgames.convex.solvers.quadratic_model import QuadraticModel
from robustgames.convex.solvers.ridge_path import estimate_minimizer
from robustgames.convex.solvers.smoothed_norms import EXACT_SMOOTHING, SmoothedNorms
from robustgames.convex.solvers.sqp import MAJORIZATION_STEP, MAX_FINAL_STEP
from robustgames.data.checks import Array

MAX_FEATURE_COUNT = 2_000
MAX_ITERATIONS, MAX_WARM_ITERATIONS, MAX_CANDIDATES = 50, 12, 3
# The smoothing is relative to a typical argument. The least keeps half the Hessian's digits.
INITIAL_SMOOTHING, MIN_SMOOTHING = 0.3, 1e-7
# The smoothing follows the relative step at this ratio, and more quickly below this step.
SMOOTHING_RATIO, SUPERLINEAR_STEP = 0.1, 0.01
# After a long step it grows by at most this factor, up to a ceiling that decays at this rate.
MAX_SMOOTHING_GROWTH, CEILING_DECAY = 10, 0.7
# The smoothing times the change in the duals is the relative distance that is left to a kink.
MAX_KINK_DISTANCE = 1e-13
# A multiplier that falls faster than this takes away the curvature that the next step needs.
MAX_MULTIPLIER_DECREASE = 3
# A step is halved while the Lagrangian's slope at its end exceeds this share of the first descent.
MAX_FINAL_SLOPE, MAX_HALVINGS = 0.5, 30
# The units follow ‖θ‖, since a tiny column's own unit can be far too large. So that steps toward a
# solution of zero become short, they stop at this share of the start.
MIN_UNIT_SHARE = 1e-4
# A scaled coefficient below this is what the steps leave of a zero.
ZERO_TOLERANCE = 1e-11
# The relative step of the difference quotient that estimates a multiplier.
DIFFERENCE_STEP = 0.01


def accepts_problem(problem: ConvexProblem) -> bool:
    composite, size = problem.declaration.composite, problem.declaration.size
    if composite is None or not composite.functions or size > MAX_FEATURE_COUNT:
        return False
    return problem.has_conic_form and QuadraticModel.accepts_structure(composite.structure)


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    objective, composite = problem.objective.to_dense(), problem.declaration.composite
    assert composite is not None
    if start is not None and start.term_duals is not None:
        theta = composite.structure.clip_to_bounds(start.theta)
        yield from islice(_iterate_models(objective, composite, theta, start), MAX_CANDIDATES)
    if (point := _find_start(objective, composite)) is not None:
        yield from islice(_iterate_models(objective, composite, point, None), MAX_CANDIDATES)


def _find_start(objective: NormObjective, composite: Composite) -> Array | None:
    """Return the unconstrained minimizer moved toward zero, or None if it is in no domain."""
    structure = composite.structure
    theta = structure.move_toward_set(estimate_minimizer(objective))
    origin = structure.clip_to_bounds(0 * theta)
    for function in composite.functions:
        for _ in range(MAX_HALVINGS):
            if np.isfinite(value := function.compute_value(theta)):
                break
            theta = (theta + origin) / 2
        else:
            return None
        if function is not composite.penalty and value > 0 > (
            inner := function.compute_value(origin)
        ):
            # By convexity, the root of the secant is feasible.
            theta = origin + (theta - origin) * (inner / (inner - value))
    return theta


def _iterate_models(
    objective: NormObjective, composite: Composite, theta: Array, start: SolverResult | None
) -> Iterator[Candidate]:
    """Yield each iterate that follows a very short step in both θ and the duals."""
    structure, count = composite.structure, len(composite.limits)
    gradient, hessian = objective.compute_derivatives(theta, majorize=start is None)
    model = QuadraticModel(structure, theta, gradient, hessian, start and start.multipliers, count)
    length_unit = compute_norm(theta) or np.inf
    scales, least_unit = np.minimum(model.scales, length_unit), MIN_UNIT_SHARE * length_unit
    duals = iter((start and start.term_duals) or ())
    sums = [_SumModel(function, scales, duals) for function in composite.functions]
    limits = slice(len(model.multipliers) - count, None)
    for each, multiplier in zip(sums, model.multipliers[limits].tolist(), strict=False):
        each.multiplier = each.estimate_multiplier(theta, gradient) if start is None else multiplier
    smoothing = ceiling = INITIAL_SMOOTHING if start is None else EXACT_SMOOTHING
    values, normals = np.empty(len(sums)), np.empty((len(sums), len(theta)))
    for _ in range(MAX_ITERATIONS if start is None else MAX_WARM_ITERATIONS):
        lagrangian = hessian.copy()
        for i, each in enumerate(sums):
            values[i], normals[i] = each.linearize_at(theta, smoothing, gradient, lagrangian)
        if composite.penalty is not None:
            gradient += normals[-1]
        step = model.take_step(theta, gradient, lagrangian, (values[:count], normals[:count]))
        if step is None:
            return
        multipliers = model.multipliers[limits].tolist() + [1.0] * (len(sums) - count)
        pairs = list(zip(sums, multipliers, strict=True))
        length = _find_step_length(pairs, step.step, hessian, lagrangian)
        theta = step.theta if length == 1 else theta + length * step.step
        change = max(each.apply_step(theta, step.step, length, weight) for each, weight in pairs)
        if abs(log2((norm := max(compute_norm(theta), least_unit)) / length_unit)) > 1:
            length_unit, scales = norm, np.minimum(model.scales, norm)
            for norms in (norms for each in sums for norms in each.norms):
                norms.set_units(scales)
        size = compute_norm(step.step / scales)
        if size <= MAX_FINAL_STEP and smoothing * change <= MAX_KINK_DISTANCE:
            rounded = np.where(abs(theta) <= ZERO_TOLERANCE * scales, 0.0, theta)
            term_duals = [norms.duals for each in sums for norms in each.norms]
            yield Candidate(
                structure.clip_to_bounds(rounded), "SQP", model.multipliers, term_duals=term_duals
            )
        target = SMOOTHING_RATIO * size * min(1, size / SUPERLINEAR_STEP) ** 0.5
        largest = max(smoothing, min(MAX_SMOOTHING_GROWTH * smoothing, ceiling))
        smoothing, ceiling = max(min(largest, target), MIN_SMOOTHING), CEILING_DECAY * ceiling
        gradient, hessian = objective.compute_derivatives(theta, step.size > MAJORIZATION_STEP)


def _find_step_length(
    pairs: list[tuple[_SumModel, float]], step: Array, hessian: Array, lagrangian: Array
) -> float:
    """Return a share of the step that does not go far past the Lagrangian's minimum along it.

    Args:
        pairs: Each function with its new multiplier.
        step: The model's step.
        hessian: The objective's Hessian.
        lagrangian: The model's Hessian.
    """
    lines = [
        (max(multiplier, each.multiplier), term, u, slopes, term.matrix.dot(step))
        for each, multiplier in pairs
        for term, u, slopes in each.smooth_points
    ]
    if not lines:
        return 1.0
    length, descent, curvature = 1.0, step.dot(lagrangian.dot(step)), step.dot(hessian.dot(step))
    for _ in range(MAX_HALVINGS):
        slope = length * curvature - descent
        for weight, term, u, slopes, change in lines:
            slope += weight * (term.compute_derivatives(u + length * change)[1] - slopes).dot(
                change
            )
        if slope <= MAX_FINAL_SLOPE * descent:
            break
        length /= 2
    return length


class _SumModel:
    """The model of one ``ConvexSum`` along an iteration.

    Attributes:
        multiplier: The weight of its curvature in the next model.
        norms: The models of its sums of norms.
        smooth_points: Each smooth term with its argument and its slopes, in the last model.
    """

    def __init__(self, function: ConvexSum, scales: Array, duals: Iterator[Array]) -> None:
        self._function, self.multiplier = function, 1.0
        self._smooth_terms = [term for term in function.terms if isinstance(term, SmoothTerm)]
        self.smooth_points: list[tuple[SmoothTerm, Array, Array]] = []
        self.norms = [
            SmoothedNorms(term, scales, next(duals, None))
            for term in function.terms
            if isinstance(term, NormSum)
        ]

    def estimate_multiplier(self, theta: Array, gradient: Array) -> float:
        """Return the multiplier at which the objective and this limit balance along θ."""
        compute_value = self._function.compute_value
        slope = (
            compute_value(theta) - compute_value((1 - DIFFERENCE_STEP) * theta)
        ) / DIFFERENCE_STEP
        return max(-gradient.dot(theta) / slope, 0.0) if slope > 0 else 0.0

    def linearize_at(
        self, theta: Array, smoothing: float, gradient: Array, hessian: Array
    ) -> tuple[float, Array]:
        """Return the value and the gradient, and add to the Lagrangian's gradient and Hessian."""
        normal, self.smooth_points = self._function.linear, []
        value = normal.dot(theta) + self._function.constant
        for term in self._smooth_terms:
            values, slopes, curvatures = term.compute_derivatives(u := term.compute_argument(theta))
            value, normal = value + values.sum(), normal + term.transpose.dot(slopes)
            hessian += self.multiplier * term.compute_hessian(values, slopes, curvatures)
            self.smooth_points.append((term, u, slopes))
        for norms in self.norms:
            part = norms.linearize_at(theta, smoothing, self.multiplier)
            value, normal = value + part.value, normal + part.normal
            gradient += part.gradient
            hessian += part.hessian
        return value, normal

    def apply_step(self, theta: Array, step: Array, length: float, multiplier: float) -> float:
        """Follow a share of a step to θ, given the model's multiplier. Return the duals' change."""
        previous = self.multiplier
        self.multiplier += length * (multiplier - previous)
        if multiplier or self._function.compute_value(theta) > 0:
            self.multiplier = max(self.multiplier, previous / MAX_MULTIPLIER_DECREASE)
        ratio = previous / (max(multiplier, previous / 2) or 1.0)
        return max((norms.apply_step(step, length, ratio) for norms in self.norms), default=0.0)
