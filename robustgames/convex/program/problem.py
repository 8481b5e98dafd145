"""The one problem type of the solvers: a smooth term, a CVXPY term and constraints."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cvxpy as cp

from robustgames.convex.program.canonicalization import (
    MAX_NONZEROS,
    Canonicalization,
    canonicalize_constraints,
)
from robustgames.convex.program.composite import Composite
from robustgames.convex.program.conic_form import ConicForm
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.recognition import recognize_composite
from robustgames.convex.program.structure import Structure
from robustgames.convex.program.structure_program import StructureProgram
from robustgames.errors import InputError

type ConstraintFunction = Callable[[cp.Variable], list[cp.Constraint]]
type PenaltyFunction = Callable[[cp.Variable], cp.Expression]


@dataclass(frozen=True, eq=False)
class Declaration:
    """The part of a problem that is declared in CVXPY: constraints and a convex penalty on θ.

    The functions are called at most once for all the solves that share this object.

    Attributes:
        size: The length of θ.
        declare_constraints: Returns DCP constraints on the variable.
        declare_penalty: Returns a convex scalar expression, if there is a penalty.
        known_structure: The same constraints and penalty as a ``Structure``, if that is known.
        uses_structure: If false, the cone program always comes from CVXPY's compiler.
    """

    size: int
    declare_constraints: ConstraintFunction
    declare_penalty: PenaltyFunction | None = None
    known_structure: Structure | None = None
    uses_structure: bool = True

    @classmethod
    @lru_cache(maxsize=8)
    def from_size(cls, size: int) -> Declaration:
        """Return the declaration with no constraints and no penalty."""
        return cls(size, _declare_nothing, known_structure=Structure(size))

    @cached_property
    def expressions(self) -> tuple[cp.Variable, list[cp.Constraint], cp.Expression | None]:
        """A variable θ, the constraints on it and the penalty."""
        with CVXPY_LOCK:
            theta = cp.Variable(self.size, name="theta")
            penalty = None if self.declare_penalty is None else self.declare_penalty(theta)
            return theta, self.declare_constraints(theta), penalty

    @cached_property
    def composite(self) -> Composite | None:
        """The known structure, or what is recognized in the expressions."""
        if self.known_structure is not None:
            return Composite(self.known_structure)
        _, constraints, penalty = self.expressions
        is_empty = not constraints and penalty is None
        return recognize_composite(*self.expressions) if self.uses_structure or is_empty else None

    @cached_property
    def structure(self) -> Structure | None:
        """The structure, if it is the whole declaration."""
        if self.known_structure is not None or (composite := self.composite) is None:
            return self.known_structure
        return None if composite.functions else composite.structure

    @cached_property
    def without_structure(self) -> Declaration:
        """The same declaration, whose cone program comes from CVXPY's compiler."""
        is_empty = self.known_structure is not None and self.known_structure.is_empty
        return self if is_empty else replace(self, known_structure=None, uses_structure=False)

    @cached_property
    def has_auxiliary_variables(self) -> bool:
        """Whether the user's expressions name a variable besides θ."""
        if self.composite is not None:
            return False
        theta, constraints, penalty = self.expressions
        trees = constraints if penalty is None else [*constraints, penalty]
        return any(variable is not theta for tree in trees for variable in tree.variables())

    @cached_property
    def compiled(self) -> Canonicalization | StructureProgram:
        """The cone program, whose first variables are θ."""
        if self.structure is not None:
            return StructureProgram(self.structure)
        theta, constraints, penalty = self.expressions
        return canonicalize_constraints([theta], constraints, penalty)


def _declare_nothing(theta: cp.Variable) -> list[cp.Constraint]:
    return []


@dataclass(frozen=True, eq=False)
class ConvexProblem:
    """Minimize ``objective`` plus the declared penalty, subject to the declared constraints."""

    objective: NormObjective
    declaration: Declaration

    @property
    def structure(self) -> Structure | None:
        return self.declaration.structure

    @property
    def is_unconstrained(self) -> bool:
        """Whether the smooth term is the whole problem."""
        return self.structure is not None and self.structure.is_empty

    @property
    def summary_entry_count(self) -> int:
        loss = self.objective.loss
        return min(len(loss.b), loss.size) * loss.size

    @property
    def has_conic_form(self) -> bool:
        return self.summary_entry_count <= MAX_NONZEROS

    def check_conic_size(self) -> None:
        if not self.has_conic_form:
            raise InputError(
                f"The dense summary of X has {self.summary_entry_count:,} entries, past the limit "
                f"of {MAX_NONZEROS:,} for general constraints and named solvers."
            )

    @cached_property
    def conic_form(self) -> ConicForm:
        self.check_conic_size()
        return ConicForm(self.objective, self.declaration.compiled)
