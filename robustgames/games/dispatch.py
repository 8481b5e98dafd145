"""The methods that are tried on a game, in order, until one gives an accepted answer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robustgames.convex.solvers.candidate import DEFAULT_TOLERANCE, EARLY_EXIT_TOLERANCE
from robustgames.data.checks import Array
from robustgames.errors import AccuracyError, NoEquilibriumError, NotConvexError, check_accuracy
from robustgames.games.acceptance import EquilibriumCandidate, check_candidate
from robustgames.games.conditions import JointConditions
from robustgames.games.convexity import check_convexity
from robustgames.games.declaration import GameDeclaration, LeafValues
from robustgames.games.formulation import (
    DIVERGENCE_ERROR,
    WARM_WIDTH,
    Formulation,
)
from robustgames.games.gap_problem import solve_gap_problems
from robustgames.games.infeasibility import check_feasibility
from robustgames.games.recording import LiftingMode
from robustgames.games.shear import find_shear

DEFAULT_SOLVER = "CLARABEL"
# No method improves on this error.
ROUNDOFF_ERROR = 1e-14
# From initial strategies, each run takes the constraints within one of these distances as active.
SELECTION_WIDTHS = (1e-6, 0.03, 0.1, 0.3, 0.7)
MAX_RESTARTS = 4


class GameSolver:
    """Finds a checked equilibrium of a declaration.

    Args:
        declaration: The game.
        constants: The values of its Parameters and fixed variables.
        solver: None, or the name of the only CVXPY solver to use.
        tol: The largest error to accept.
        allows_near_ties: Whether a tiny backward error suffices. A best response to an equilibrium
            often has strategies that tie up to roundoff, and any of them is then an answer.
    """

    def __init__(
        self,
        declaration: GameDeclaration,
        constants: LeafValues,
        solver: str | None = None,
        tol: float = DEFAULT_TOLERANCE,
        *,
        allows_near_ties: bool = False,
    ) -> None:
        self.declaration, self.constants = declaration, constants
        self.solver, self.tol, self.allows_near_ties = solver, tol, allows_near_ties

    def solve(
        self,
        initial_values: LeafValues | None = None,
        warm_start: EquilibriumCandidate | None = None,
        build_result: Callable[[EquilibriumCandidate], Any] = lambda _: None,
    ) -> EquilibriumCandidate:
        """Return an equilibrium at which each player's problem is convex.

        Args:
            initial_values: Values of some variables, near which to look first.
            warm_start: An equilibrium of the same game at other values of the Parameters.
            build_result: Converts the best candidate, for the ``best`` of an exception.
        """
        best, nonconvexity = None, None
        for candidates in self._generate_attempts(initial_values, warm_start):
            candidate = self._select_candidate(candidates)
            if candidate and candidate.error <= self.tol:
                try:
                    self._check_convexity(candidate.conditions, candidate.point.x)
                except NotConvexError as error:
                    # Convexity can depend on the others' strategies, so another point may pass.
                    if nonconvexity:
                        raise
                    nonconvexity = error
                    continue
                return self._add_data_roundoff(candidate, build_result)
            if candidate and (not best or candidate.is_diverging or candidate.error < best.error):
                best = candidate
            if candidate and (candidate.is_diverging or candidate.error <= ROUNDOFF_ERROR):
                break
        if nonconvexity:
            raise nonconvexity
        return self._check_best_candidate(best, build_result)

    @cached_property
    def smooth(self) -> Formulation:
        """The conditions in which only nonsmooth atoms are lifted to cones."""
        return Formulation(
            JointConditions(self.declaration, self.constants, choose_shear=find_shear)
        )

    @cached_property
    def conic(self) -> Formulation:
        """The conditions in which DCP atoms without asymptotes are lifted too."""
        return self._lift_atoms(LiftingMode.WITHOUT_ASYMPTOTES)

    def _lift_atoms(self, lifting: LiftingMode) -> Formulation:
        smooth = self.smooth
        if smooth.conditions.is_affine:
            return smooth
        conditions = JointConditions(
            self.declaration, self.constants, lifting, lambda _: smooth.conditions.shear
        )
        if conditions.size == smooth.conditions.size:
            return smooth
        return Formulation(conditions, smooth.units.variables[: conditions.declared_size])

    def _generate_attempts(
        self, initial_values: LeafValues | None, warm_start: EquilibriumCandidate | None
    ) -> Iterator[Iterator[EquilibriumCandidate]]:
        """Yield, for each method, its successive refinements."""
        smooth = self.smooth
        if self.solver:
            yield self._run_solver(self.solver, initial_values)
        else:
            shapes = smooth.start.shape, smooth.conditions.h.shape
            if warm_start and shapes == tuple(part.shape for part in warm_start.point):
                yield smooth.run_newton(warm_start.point, WARM_WIDTH)
            if initial_values:
                x = smooth.conditions.insert_values(smooth.start, initial_values)
                yield self._find_nearest_candidate(x)
            yield from smooth.list_attempts()
        # The remaining methods are slow, so the faults of a declaration are looked for first.
        check_feasibility(self._lift_atoms(LiftingMode.ALL).system, self.solver or DEFAULT_SOLVER)
        self._check_convexity(smooth.conditions, smooth.start)
        if self.solver:
            return
        if (conic := self.conic) is not smooth:
            yield from conic.list_attempts()
        yield smooth.run_continuation()
        if smooth.is_monotone_at_start():
            if conic.conditions.is_affine:
                yield self._run_solver(DEFAULT_SOLVER, initial_values)
            return
        rng = np.random.default_rng(0)
        for _ in range(MAX_RESTARTS):
            yield smooth.run_continuation(rng)

    def _select_candidate(
        self, candidates: Iterator[EquilibriumCandidate]
    ) -> EquilibriumCandidate | None:
        best = None
        for candidate in candidates:
            is_tied = (
                candidate.backward_error <= EARLY_EXIT_TOLERANCE and not candidate.is_diverging
            )
            if self.allows_near_ties and is_tied:
                return replace(candidate, error=candidate.backward_error)
            if best is None or candidate.is_diverging or candidate.error < best.error:
                best = candidate
            if best.error <= min(self.tol, EARLY_EXIT_TOLERANCE):
                break
        return best

    def _find_nearest_candidate(self, x: Array) -> Iterator[EquilibriumCandidate]:
        """Yield the nearest to x of the equilibria that several smoothing widths lead to."""
        smooth, found = self.smooth, []
        declared = slice(smooth.conditions.declared_size)
        for width in SELECTION_WIDTHS:
            point = smooth.build_point(x, width)
            candidate = self._select_candidate(smooth.run_newton(point, min(width, WARM_WIDTH)))
            if candidate and candidate.error <= self.tol:
                offset = (candidate.point.x - x) / smooth.units.variables
                found.append((float(np.linalg.norm(offset[declared])), candidate))
                if found[-1][0] <= WARM_WIDTH:
                    break
        if found:
            yield min(found, key=lambda item: item[0])[1]

    def _run_solver(
        self, solver: str, initial_values: LeafValues | None
    ) -> Iterator[EquilibriumCandidate]:
        # If the game must be linearized anyway, derivatives make smaller problems than cones do.
        formulation = self.conic if self.conic.conditions.is_affine else self.smooth
        x = formulation.conditions.insert_values(formulation.start, initial_values or {})
        if point := solve_gap_problems(
            formulation.system, formulation.build_point(x, WARM_WIDTH), solver
        ):
            yield check_candidate(formulation.system, point, solver)
            yield from formulation.run_newton(point, WARM_WIDTH**2, f"{solver}, polished")

    def _check_convexity(self, conditions: JointConditions, x: Array) -> None:
        check_convexity(conditions, conditions.extract_values(x))

    def _add_data_roundoff(
        self, candidate: EquilibriumCandidate, build_result: Callable[[EquilibriumCandidate], Any]
    ) -> EquilibriumCandidate:
        """Return the candidate with the error that no method can reduce, if that is within tol."""
        if (shear := candidate.conditions.shear) is None:
            return candidate
        candidate = replace(candidate, error=candidate.error + shear.roundoff)
        if candidate.error > self.tol:
            advice = "Center the columns with large offsets, or drop nearly dependent columns."
            result = build_result(candidate)
            check_accuracy(result, candidate.error, self.tol, candidate.method, advice)
        return candidate

    def _check_best_candidate(
        self, best: EquilibriumCandidate | None, build_result: Callable[[EquilibriumCandidate], Any]
    ) -> EquilibriumCandidate:
        """Raise the error that says why ``best`` is not an equilibrium to within ``tol``."""
        if best is None:
            raise AccuracyError(
                f"{self.solver} found no solution of the game's gap problem, so the game may have "
                "no equilibrium. Name no solver, for a diagnosis."
            )
        label = best.conditions.recorder.labels[best.worst_owner]
        if best.is_diverging:
            raise NoEquilibriumError(
                f"The strategy of {label} grows without limit: its best response is unbounded or "
                "not attained, or the game has no equilibrium. Bound its variables.",
                build_result(best),
            )
        advice = "Pass other initial_strategies" if best.error > DIVERGENCE_ERROR else "Loosen tol"
        advice += ", or name no solver" if self.solver else ""
        advice = f"The strategy of {label} is farthest from a best response. {advice}."
        check_accuracy(build_result(best), best.error, self.tol, best.method, advice)
        return best
