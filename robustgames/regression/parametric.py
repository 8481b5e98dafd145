"""A declaration at other values of its CVXPY Parameters, which themselves never change."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from robustgames.convex.dcp.substitution import Substitution
from robustgames.convex.program.canonicalization import Canonicalization, canonicalize_constraints
from robustgames.convex.program.lock import CVXPY_LOCK
from robustgames.convex.program.problem import Declaration
from robustgames.convex.program.recognition import recognize_composite
from robustgames.convex.program.structure import Structure
from robustgames.data.checks import Array, convert_to_float_array, copy_readonly
from robustgames.errors import InputError
from robustgames.regression.affine_program import AffineProgram

type ParameterValues = Mapping[str, Array]


def find_parameters(declaration: Declaration) -> dict[str, list[cp.Parameter]]:
    """Return the Parameters of the constraints and the penalty, by name."""
    if declaration.known_structure is not None and declaration.declare_penalty is None:
        return {}
    _, constraints, penalty = declaration.expressions
    return _index_parameters(constraints if penalty is None else [*constraints, penalty])


def _index_parameters(trees: Sequence[Any]) -> dict[str, list[cp.Parameter]]:
    parameters: dict[str, list[cp.Parameter]] = {}
    for parameter in {each.id: each for tree in trees for each in tree.parameters()}.values():
        parameters.setdefault(parameter.name(), []).append(parameter)
    return parameters


def _replace_parameters(trees: Sequence[Any], replacements: Mapping[str, Any]) -> list[Any]:
    """Return the CVXPY objects with a replacement for every Parameter that has one of the names."""
    parameters = _index_parameters(trees)
    pairs = {
        each: value for name, value in replacements.items() for each in parameters.get(name, ())
    }
    return list(map(Substitution(pairs).apply, trees))


def fix_parameters(
    declaration: Declaration, values: ParameterValues, structure: Structure | None = None
) -> Declaration:
    """Return the declaration with constants in place of the named Parameters, and its structure."""
    declare_original: Any = declaration.declare_penalty

    def declare_constraints(theta: cp.Variable) -> list[cp.Constraint]:
        return _replace_parameters(declaration.declare_constraints(theta), values)

    def declare_penalty(theta: cp.Variable) -> Any:
        return _replace_parameters([declare_original(theta)], values)[0]

    return replace(
        declaration,
        declare_constraints=declare_constraints,
        declare_penalty=declare_original and declare_penalty,
        known_structure=structure,
    )


def _check_values(parameter: cp.Parameter, given: Sequence[Any]) -> dict[int, Array]:
    """Return each value as an array, by its id, if it has the Parameter's shape and attributes."""
    name, distinct = parameter.name(), {id(value): value for value in given}
    values = {key: copy_readonly(convert_to_float_array(name, v)) for key, v in distinct.items()}
    if parameter.ndim == 0 and not any(value.ndim for value in values.values()):
        # CVXPY checks a vector in the time that it takes for one number.
        with CVXPY_LOCK, suppress(ValueError):
            stacked = cp.Parameter(len(values), name, **parameter.attributes)
            stacked.value = np.array(list(values.values()))
            return values
    for key, value in values.items():
        try:
            parameter.value = value
        except ValueError as error:
            raise InputError(
                f"sweep got {name}={distinct[key]!s:.60}, which that Parameter refuses. {error}"
            ) from None
    return values


class ParametricDeclaration:
    """A declaration whose expressions are built once, on private copies of some Parameters.

    Args:
        declaration: The declaration, with the user's Parameters.
        names: The Parameters that vary.
        settings: All the values that they will take.

    Attributes:
        parameters: The private copies, by name.
    """

    def __init__(
        self, declaration: Declaration, names: Sequence[str], settings: Sequence[Mapping[str, Any]]
    ) -> None:
        self._declaration, self._settings = declaration, settings
        self.parameters: dict[str, cp.Parameter] = {}
        if not names:
            return
        originals = find_parameters(declaration)
        self._theta, constraints, penalty = declaration.expressions
        with CVXPY_LOCK:
            for name in names:
                if len(originals[name]) > 1:
                    raise InputError(
                        f"sweep got {name}, which is the name of {len(originals[name])} "
                        "different Parameters. Give each its own name."
                    )
                original = originals[name][0]
                self.parameters[name] = cp.Parameter(original.shape, name, **original.attributes)
            trees = _replace_parameters(
                constraints if penalty is None else [*constraints, penalty], self.parameters
            )
        remaining = _index_parameters(trees)
        for name, parameter in self.parameters.items():
            if any(each is not parameter for each in remaining[name]):
                raise InputError(
                    f"sweep cannot vary {name}, which is in a variable's bounds attribute. Write "
                    "that bound as a constraint."
                )
        self._values = {
            name: _check_values(parameter, [setting[name] for setting in settings])
            for name, parameter in self.parameters.items()
        }
        self._trees, self._constraints = trees, trees[: len(constraints)]
        self._penalty = None if penalty is None else trees[-1]

    def read_values(self, setting: Mapping[str, Any]) -> dict[str, Array]:
        """Return the values that one of the settings gives to the Parameters."""
        return {name: self._values[name][id(setting[name])] for name in self.parameters}

    def evaluate_at(self, values: ParameterValues) -> Declaration:
        """Return the declaration at checked values."""
        self._assign_values(values)
        composite = recognize_composite(self._theta, self._constraints, self._penalty)
        structure = None if composite is None or composite.functions else composite.structure
        declaration = fix_parameters(self._declaration, values, structure)
        # These are the declaration's cached properties.
        vars(declaration)["composite"] = composite
        if composite is None:
            with CVXPY_LOCK:
                trees = _replace_parameters(self._trees, values)
            penalty = None if self._penalty is None else trees.pop()
            vars(declaration)["expressions"] = self._theta, trees, penalty
            if self._program is not None:
                vars(declaration)["compiled"] = self._program.evaluate_at(
                    self._stack_values(values)
                )
        return declaration

    def _assign_values(self, values: ParameterValues) -> None:
        for name, parameter in self.parameters.items():
            parameter.save_value(values[name])

    def _stack_values(self, values: Mapping[str, Any]) -> Array:
        return np.concatenate([np.ravel(values[name]) for name in self.parameters])

    @cached_property
    def _program(self) -> AffineProgram | None:
        """The cone program for all the values, unless it has to be compiled for each."""
        parameters = self.parameters.values()
        with CVXPY_LOCK:
            if any(each.ndim > 1 for each in parameters) or not all(
                tree.is_dcp(dpp=True) for tree in self._trees
            ):
                return None
        ends = np.cumsum([each.size for each in parameters])

        def compile_program(point: Array) -> Canonicalization:
            parts = zip(self.parameters.items(), np.split(point, ends[:-1]), strict=True)
            self._assign_values({name: part.reshape(each.shape) for (name, each), part in parts})
            return canonicalize_constraints([self._theta], self._constraints, self._penalty)

        points = [self._stack_values(self.read_values(each)) for each in self._settings]
        return AffineProgram.from_compiler(compile_program, np.unique(points, axis=0))
