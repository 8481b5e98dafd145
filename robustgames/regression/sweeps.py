"""The learner at each setting of a sweep, which may give values to the user's CVXPY Parameters."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from robustgames.convex.program.objective import NormObjective
from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import DEFAULT_TOLERANCE, SolverResult
from robustgames.convex.solvers.dispatch import minimize_for_weights
from robustgames.errors import InputError
from robustgames.regression.learner import LEARNER_KEYWORDS, RegressionLearner
from robustgames.regression.metric import read_attack_cost, wrap_single_cost
from robustgames.regression.parameter_path import minimize_along_path
from robustgames.regression.parametric import ParametricDeclaration, find_parameters
from robustgames.regression.results import Solution
from robustgames.regression.solutions import build_quartic_solution
from robustgames.sweep import build_grid

type Setting = Mapping[str, Any]


def build_settings(
    axes: Mapping[str, Iterable[Any]],
    keywords: Collection[str],
    learners: Sequence[RegressionLearner],
) -> list[dict[str, Any]]:
    """Return the grid of a sweep's keywords and of the learners' Parameters.

    Raises:
        InputError: If an axis names no keyword or Parameter, or the grid is too large.
    """
    result_size = sum(learner.size for learner in learners)
    if "attack_cost" in axes and "attack_cost" in keywords:
        costs = wrap_single_cost(axes["attack_cost"], learners[0].names, learners[0].size)
        axes = {**axes, "attack_cost": costs}
    if axes and all(name in keywords for name in axes):
        return build_grid(axes, keywords, result_size)
    settings = build_grid(axes, [*keywords, *axes], result_size)
    # A swept constraint or penalty may bring Parameters of its own.
    functions = [name for name in axes if name in ("constraints", "penalty") and name in keywords]
    changes = {tuple(id(each[name]) for name in functions): each for each in settings}
    variants = [
        learner.replace(**{name: setting[name] for name in functions}) if functions else learner
        for learner in learners
        for setting in changes.values()
    ]
    names = [name for each in variants for name in find_parameters(each.build_declaration())]
    allowed = dict.fromkeys([*keywords, *names])
    if settings and (unknown := [name for name in axes if name not in allowed]):
        raise InputError(
            f"sweep cannot vary {unknown[0]}. It takes {', '.join(allowed)}, or the name of a "
            "cp.Parameter in the constraints or the penalty."
        )
    return settings


def solve_quartic_problems(
    learners: Iterable[RegressionLearner], weights: Sequence[float]
) -> list[Solution]:
    """Minimize ‖r‖² + c‖w‖⁴ plus the penalty, for each learner with its weight c."""
    # Settings that differ only in c share a learner and a solution path.
    groups = defaultdict[RegressionLearner, list[int]](list)
    for i, learner in enumerate(learners):
        groups[learner].append(i)
    problems, results = {}, dict[int, SolverResult]()
    paths = defaultdict[tuple[int, float], list[int]](list)
    for learner, indices in groups.items():
        objective, declaration = NormObjective(learner.loss, 0.0), learner.build_declaration()
        for i in indices:
            problems[i] = learner, NormObjective(learner.loss, weights[i]), declaration
        if len(indices) == 1:
            # Learners that share a loss differ only in their Parameters.
            paths[id(learner.loss), weights[indices[0]]] += indices
        else:
            path = minimize_for_weights(
                objective, declaration, np.array([weights[i] for i in indices])
            )
            results.update(zip(indices, path, strict=True))
    for indices in paths.values():
        objective = problems[indices[0]][1]
        path = minimize_along_path([ConvexProblem(objective, problems[i][2]) for i in indices])
        results.update(zip(indices, path, strict=True))
    return [
        build_quartic_solution(learner, objective, declaration, results[i], DEFAULT_TOLERANCE)
        for i, (learner, objective, declaration) in sorted(problems.items())
    ]


class LearnerVariants:
    """The learner for each setting. Settings that agree on its arguments share one object.

    Args:
        learner: The learner whose arguments the settings replace.
        settings: The result of ``build_settings``.
        keywords: The sweep's own keywords. Any other name is a Parameter's, and is ignored if this
            learner has no such Parameter.
    """

    def __init__(
        self, learner: RegressionLearner, settings: Sequence[Setting], keywords: Collection[str]
    ) -> None:
        names = list(settings[0]) if settings else []
        self._learner, self._settings = learner, settings
        self._keywords = [name for name in names if name in keywords]
        self._parameter_names = [name for name in names if name not in keywords]
        self._learner_keywords = [name for name in self._keywords if name in LEARNER_KEYWORDS]
        # A number as attack_cost changes only the weight c, which is no argument of the learner.
        costs = (read_attack_cost(setting["attack_cost"]) for setting in settings)
        if "attack_cost" in self._learner_keywords and learner.metric is None and not any(costs):
            self._learner_keywords.remove("attack_cost")
        self._variants: dict[tuple[int, ...], tuple[RegressionLearner, ParametricDeclaration]] = {}
        self._fixed: dict[tuple[int, ...], RegressionLearner] = {}

    def get_learner(self, setting: Setting) -> RegressionLearner:
        """Return the learner with the setting's arguments, and with its Parameters fixed.

        Raises:
            InputError: If a value is invalid, or a Parameter has the name of a swept keyword.
        """
        learner, parametric = self.get_variant(setting)
        if not parametric.parameters:
            return learner
        key = id(learner), *(id(setting[name]) for name in parametric.parameters)
        if key not in self._fixed:
            values = parametric.read_values(setting)
            self._fixed[key] = learner.fix_parameters(values, parametric.evaluate_at(values))
        return self._fixed[key]

    def get_variant(self, setting: Setting) -> tuple[RegressionLearner, ParametricDeclaration]:
        """Return the learner with the setting's arguments, and its declaration for all values."""
        key = tuple([id(setting[name]) for name in self._learner_keywords])
        if key not in self._variants:
            changes = {name: setting[name] for name in self._learner_keywords}
            learner = self._learner.replace(**changes) if changes else self._learner
            declaration = learner.build_declaration()
            parameters = find_parameters(declaration)
            if clashes := [name for name in self._keywords if name in parameters]:
                raise InputError(
                    f"sweep got {clashes[0]}, which is both one of its keywords and the name of a "
                    "cp.Parameter. Rename the Parameter."
                )
            names = [name for name in self._parameter_names if name in parameters]
            self._variants[key] = learner, ParametricDeclaration(declaration, names, self._settings)
        return self._variants[key]
