"""Recording a game's costs and constraints as linear forms on one tape.

A nonsmooth atom is lifted: it becomes a new variable t, with cone constraints for its epigraph or
hypograph. If the atom has a variable of the player who uses it, that player chooses t. Otherwise
a fictitious player chooses t to equal the atom.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import PowerApprox
from cvxpy.constraints import Equality, Inequality
from cvxpy.transforms import indicator

from robustgames.convex.dcp.derivatives import Scope, TapeRecorder
from robustgames.convex.dcp.derivatives_atoms import Operand
from robustgames.convex.dcp.derivatives_forms import LinearForm, add_forms, stack_forms
from robustgames.convex.dcp.nodes import (
    NodeType,
    get_exponent,
    get_node_type,
    list_postorder,
    strip_broadcast,
)
from robustgames.convex.dcp.rewrite import rewrite_as_dcp
from robustgames.convex.dcp.substitution import Substitution, substitute
from robustgames.convex.linalg import Indices
from robustgames.convex.program.canonicalization import Canonicalization, canonicalize_constraints
from robustgames.convex.program.cones import ConeFamily, NonnegativeCones, ZeroCones
from robustgames.errors import InputError, NotConvexError
from robustgames.games.declaration import (
    SHARED_LABEL,
    GameDeclaration,
    LabeledConstraint,
    LeafValues,
    format_node,
)

# These powers need few second-order cones. Any other gets a power cone, which does not round it.
SIMPLE_EXPONENTS = (-2, -1, -0.5, 0.25, 0.5, 1.5, 2, 3, 4)
ASYMPTOTIC_ATOMS = cp.exp, cp.log, cp.logistic, cp.log_sum_exp
# Each class of linear constraint requires sign·expr to be in these cones.
LINEAR_CONSTRAINTS: dict[type, tuple[float, Any]] = {
    Inequality: (-1.0, NonnegativeCones),
    cp.NonPos: (-1.0, NonnegativeCones),
    cp.NonNeg: (1.0, NonnegativeCones),
    Equality: (-1.0, ZeroCones),
    cp.Zero: (-1.0, ZeroCones),
}


class LiftingMode(Enum):
    """Which differentiable atoms of DCP constraints and convex terms are lifted too.

    A cone copes with a derivative that is infinite at zero, as that of the entropy is. But it
    cannot tell exp(−30) from zero, so it would take an unattained infimum for a minimum. Quadratic
    terms of a cost are never lifted.
    """

    NONE = auto()
    WITHOUT_ASYMPTOTES = auto()
    ALL = auto()


class RowGroup(NamedTuple):
    """The constraint form ∈ families of one owner, and the user's constraints that it is for."""

    form: LinearForm
    families: tuple[ConeFamily, ...]
    owner: int
    sources: list[LabeledConstraint]
    canonicalization: Canonicalization | None = None


@dataclass
class _ConeBatch:
    """The cone constraints of one owner, in placeholder variables, each equal to a form."""

    placeholders: list[cp.Variable] = field(default_factory=list)
    forms: list[LinearForm] = field(default_factory=list)
    sources: list[LabeledConstraint] = field(default_factory=list)
    declared: list[cp.Constraint] = field(default_factory=list)
    epigraphs: list[cp.Constraint] = field(default_factory=list)

    def add_placeholder(self, form: LinearForm, shape: tuple[int, ...]) -> cp.Variable:
        self.placeholders.append(cp.Variable(shape))
        self.forms.append(form)
        return self.placeholders[-1]


class GameRecorder(TapeRecorder):
    """The forms of a whole game.

    The owners are the players, then the owner of the shared constraints, then fictitious players.

    Args:
        declaration: The game.
        constants: The values of its Parameters and fixed variables.
        lifting: Which differentiable atoms to lift.

    Attributes:
        variable_forms: The form of each variable of the declaration.
        owned_columns: The columns of x, in groups, each with its owner.
        costs: Each owner's cost, up to terms that do not depend on its variables.
        row_groups: The constraints.
        lifted_atoms: Each lifted atom, after the columns of its t.
    """

    def __init__(
        self, declaration: GameDeclaration, constants: LeafValues, lifting: LiftingMode
    ) -> None:
        super().__init__(constants)
        self.declaration, self.lifting = declaration, lifting
        self.is_conic = lifting is not LiftingMode.NONE
        self.shared_owner = len(declaration.players)
        self.variable_forms: list[LinearForm] = []
        self.owned_columns: list[tuple[Indices, int]] = []
        self.costs = [LinearForm.from_constant(np.zeros(1))] * (self.shared_owner + 1)
        self.row_groups: list[RowGroup] = []
        self.lifted_atoms: list[tuple[Indices, cp.Expression]] = []
        self.nonsmooth_owners: set[int] = set()
        self.labels = [*(player.label for player in declaration.players), SHARED_LABEL]
        self._batches: dict[int, _ConeBatch] = defaultdict(_ConeBatch)

        for owner, player in enumerate(declaration.players):
            first_column = self.column_count
            self.variable_forms += map(self.add_variable, player.variables)
            self.owned_columns.append((np.arange(first_column, self.column_count), owner))
        for owner, player in enumerate(declaration.players):
            self.costs[owner] = self._record_cost(player.cost, owner)
            label = f"a variable's attribute in {player.label}"
            domain = [each for variable in player.variables for each in variable.domain]
            for source in [
                *(LabeledConstraint(label, each) for each in domain),
                *player.constraints,
            ]:
                self._add_constraint(source, owner)
        for source in declaration.shared:
            self._add_constraint(source, self.shared_owner)
        for owner, batch in self._batches.items():
            self._compile_batch(batch, owner)

    def transform_forms(self, transform: Callable[[LinearForm], LinearForm]) -> None:
        """Replace the forms of the operations, the costs and the constraints."""
        self.operations = [
            replace(item, argument=transform(item.argument), factor=transform(item.factor))
            for item in self.operations
        ]
        self.costs = list(map(transform, self.costs))
        self.row_groups = [group._replace(form=transform(group.form)) for group in self.row_groups]

    def is_lifted(self, node: Any) -> bool:
        exponent = get_exponent(node)
        has_asymptote = isinstance(node, ASYMPTOTIC_ATOMS) or (
            exponent is not None and exponent < 0
        )
        return super().is_lifted(node) and (self.lifting is LiftingMode.ALL or not has_asymptote)

    def record_nonsmooth(self, node: Any, scope: Scope) -> Operand:
        label = self.labels[scope.owner]
        self.nonsmooth_owners.add(scope.owner)
        if isinstance(node, indicator):
            for constraint in node.args:
                source = LabeledConstraint(f"an indicator of {label}", constraint)
                self._add_constraint(source, scope.owner)
            return np.zeros(())
        if not isinstance(node, Atom):
            raise InputError(
                f"{label} uses a {type(node).__name__}, but must use only CVXPY atoms. Declare "
                "its inner variables as variables of that player."
            )
        is_own = self._has_owner_variable(node, scope.owner)
        if not is_own:
            scope = scope._replace(owner=len(self.costs))
            self.costs.append(self.costs[self.shared_owner])
            self.labels.append(label)
        batch, replacements = self._batches[scope.owner], {}
        for argument in node.args:
            operand = self.visit(argument, scope)
            if isinstance(operand, LinearForm):
                operand = batch.add_placeholder(operand, argument.shape)
            replacements[argument] = operand
        atom: Any = substitute(node, replacements)
        if isinstance(atom, PowerApprox) and float(atom.p.value) not in SIMPLE_EXPONENTS:
            atom = cp.power(atom.args[0], atom.p, approx=False)
        if not (atom.is_convex() or atom.is_concave()):
            raise NotConvexError(
                f"The term {format_node(node)} of {label} is neither convex nor concave in its "
                "arguments, and has no derivative rule."
            )
        form = self._add_owned_columns(node.size, scope.owner)
        bound = batch.add_placeholder(form, node.shape)
        batch.epigraphs.append(atom <= bound if atom.is_convex() else atom >= bound)
        self.lifted_atoms.append((form.columns, node))
        if not is_own:
            self.costs[scope.owner] = form.sum_entries().scale(1.0 if atom.is_convex() else -1.0)
        return form

    def restrict_domain(self, node: Any, argument: LinearForm, scope: Scope) -> None:
        if self._has_owner_variable(node, scope.owner):
            label = f"the domain of a power in {self.labels[scope.owner]}"
            source = LabeledConstraint(label, node.args[0] >= 0)
            cones = (NonnegativeCones(argument.size),)
            self.row_groups.append(RowGroup(argument, cones, scope.owner, [source]))

    def _has_owner_variable(self, node: Any, owner: int) -> bool:
        if owner >= self.shared_owner:
            return owner == self.shared_owner
        return bool(self.declaration.index.find_owners(node) >> owner & 1)

    def _add_owned_columns(self, size: int, owner: int) -> LinearForm:
        form = self.add_columns(size)
        self.owned_columns.append((form.columns, owner))
        return form

    def _record_cost(self, cost: cp.Expression, owner: int) -> LinearForm:
        forms = [self.costs[owner]]
        for weight, term in self._split_terms(cost, 1.0, owner):
            is_conic = self.is_conic and not _is_quadratic(term)
            forms.append(self._record_convex_term(term, weight, owner, is_conic).sum_entries())
        return add_forms(forms)

    def _record_convex_term(
        self, term: cp.Expression, weight: float, owner: int, is_conic: bool
    ) -> LinearForm:
        """Return the form of weight·term. If ``is_conic``, lift its convex DCP form, if any."""
        if is_conic:
            with suppress(NotConvexError):
                rewritten = rewrite_as_dcp(self._substitution.apply(weight * term))
                if rewritten.is_convex():
                    return self.record(rewritten, Scope(owner, is_conic=True))
        return self.record(term, Scope(owner)).scale(weight)

    def _split_terms(self, node: Any, weight: float, owner: int) -> Iterator[tuple[float, Any]]:
        """Yield weighted terms whose entries add up to those of the node, apart from a constant."""
        if weight == 0 or not self._has_owner_variable(node, owner):
            return
        node_type, args = get_node_type(node), node.args
        if node_type is NodeType.SUM or (
            node_type is NodeType.ADD and all(arg.size == node.size for arg in args)
        ):
            for arg in args:
                yield from self._split_terms(arg, weight, owner)
            return
        if node_type is NodeType.NEGATE:
            yield from self._split_terms(args[0], -weight, owner)
            return
        for position in {NodeType.MULTIPLY: (0, 1), NodeType.DIVIDE: (1,)}.get(node_type, ()):
            factor, term = strip_broadcast(args[position]), args[1 - position]
            if factor.size == 1 and not self.declaration.index.find_owners(factor):
                value = self.evaluate(factor).item()
                weight = (
                    weight * value if node_type is NodeType.MULTIPLY else np.divide(weight, value)
                )
                yield from self._split_terms(term, weight, owner)
                return
        yield weight, node

    @cached_property
    def _substitution(self) -> Substitution:
        return Substitution(self.constants)

    def _add_constraint(self, source: LabeledConstraint, owner: int) -> None:
        constraint = source.constraint
        if isinstance(constraint, cp.FiniteSet):
            raise NotConvexError(f"{source.format_source()} is a finite set, but must be convex.")
        if type(constraint) in LINEAR_CONSTRAINTS:
            sign, family = LINEAR_CONSTRAINTS[type(constraint)]
            is_conic = self.is_conic and family is NonnegativeCones
            form = self._record_convex_term(constraint.expr, -sign, owner, is_conic).scale(-1.0)
            self.row_groups.append(RowGroup(form, (family(form.size),), owner, [source]))
            return
        self.nonsmooth_owners.add(owner)
        batch = self._batches[owner]
        replacements: dict[Any, Any] = {
            leaf: self.constants[leaf] for leaf in constraint.parameters()
        }
        for argument in constraint.args:
            form = self.record(argument, Scope(owner))
            replacements[argument] = batch.add_placeholder(form, argument.shape)
        batch.declared.append(substitute(constraint, replacements))
        batch.sources.append(source)

    def _compile_batch(self, batch: _ConeBatch, owner: int) -> None:
        constraints = [*batch.declared, *batch.epigraphs]
        canonicalization = canonicalize_constraints(batch.placeholders, constraints)
        program = canonicalization.program
        auxiliary_count = program.variable_count - sum(form.size for form in batch.forms)
        inputs = stack_forms([*batch.forms, self._add_owned_columns(auxiliary_count, owner)])
        linear_part = inputs.transform(*program.entries, program.row_count)
        form = add_forms([linear_part, LinearForm.from_constant(program.h)])
        families = program.cones.families
        self.row_groups.append(RowGroup(form, families, owner, batch.sources, canonicalization))


def _is_quadratic(term: cp.Expression) -> bool:
    # CVXPY calls the Huber function quadratic.
    return term.is_quadratic() and not any(
        isinstance(node, HuberAtom) for node in list_postorder(term)
    )
