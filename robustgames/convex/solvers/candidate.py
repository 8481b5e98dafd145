"""What solvers exchange with the dispatch: their interface, a candidate, and a checked result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import cvxpy as cp
import numpy as np

from robustgames.convex.program.cone_program import PrimalDualPoint
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.backend import check_solver_name
from robustgames.data.checks import Array, check_bool, check_scalar
from robustgames.errors import InputError

DEFAULT_TOLERANCE = 1e-6
# An answer this accurate ends the search. Above it, the next solver is tried even within ``tol``.
EARLY_EXIT_TOLERANCE = 1e-9

NO_MULTIPLIERS = np.zeros(0)


@dataclass(frozen=True)
class SolveOptions:
    """The arguments of a public ``solve``."""

    solver: str | None = None
    tol: float = DEFAULT_TOLERANCE
    polish: bool = True
    solver_options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls, solver: object, tol: object, polish: object, solver_options: Mapping[str, Any]
    ) -> SolveOptions:
        if solver_options and solver is None:
            raise InputError(
                f"The options {', '.join(solver_options)} are for a solver, but solver=None. "
                'Pass solver="CLARABEL", for example.'
            )
        name = None if solver is None else check_solver_name(solver)
        tolerance = check_scalar("tol", tol, above=0)
        return cls(name, tolerance, check_bool("polish", polish), solver_options)


class Candidate(NamedTuple):
    """An unchecked answer.

    Attributes:
        theta: The coefficients.
        method: The name that results show.
        multipliers: Those of the problem's ``Composite``, from a solver that uses it.
        point: Otherwise, a point of the problem's ``ConicForm``. With neither, the solver failed.
        slack: The slack at that point, made complementary to its multipliers.
        status: What a conic solver reported.
        term_duals: For a ``Composite`` with functions, the duals of each ``NormSum`` in turn.
        is_rough: Whether a better candidate follows, so that a long refinement is not worth it.
    """

    theta: Array
    method: str
    multipliers: Array | None = None
    point: PrimalDualPoint | None = None
    slack: Array | None = None
    status: str | None = None
    term_duals: Sequence[Array] | None = None
    is_rough: bool = False


class SolverResult(NamedTuple):
    """A candidate that has been through the optimality check.

    Attributes:
        theta: The coefficients.
        error: The larger of the estimated relative errors in θ and in the predictions.
        method: The name that results show.
        unique: Whether there is no other minimizer.
        violation: The largest amount by which a constraint fails.
        duals: One for each declared constraint.
        status: What a conic solver reported.
        variable_values: The values of the declaration's auxiliary variables.
        multipliers: Those of the problem's ``Composite``, if it has one.
        point: The point of the problem's ``ConicForm``, if that was checked.
        is_converged: Whether only the data's own roundoff is left, so no solver could do better.
        term_duals: Those of the candidate.
    """

    theta: Array
    error: float
    method: str
    unique: bool = True
    violation: float = 0.0
    duals: Sequence[Any] = ()
    status: str | None = None
    variable_values: Sequence[tuple[cp.Variable, Any]] = ()
    multipliers: Array | None = None
    point: PrimalDualPoint | None = None
    is_converged: bool = False
    term_duals: Sequence[Array] | None = None

    def assign_variable_values(self) -> None:
        """Write the solution to the ``.value`` of the user's variables, as CVXPY's solve does."""
        for variable, value in self.variable_values:
            variable.save_value(value)


class Solver(Protocol):
    """One algorithm. A module with these two functions is a solver."""

    def accepts_problem(self, problem: ConvexProblem) -> bool:
        """Return whether the algorithm applies, and is worth trying before the later ones."""

    def solve_problem(
        self, problem: ConvexProblem, start: SolverResult | None
    ) -> Iterator[Candidate]:
        """Yield candidates, from the result of a similar problem if there is one."""
