"""The search for a symmetric equilibrium, and the checks that accept a model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from robustgames.convex.linalg import compute_norm
from robustgames.convex.program.least_squares import LeastSquares
from robustgames.convex.program.objective import NormObjective
from robustgames.convex.solvers.ridge_path import minimize_unconstrained
from robustgames.data.checks import Array
from robustgames.errors import NoEquilibriumError
from robustgames.regression.costs import ProfileCosts
from robustgames.regression.exact.cost import ResponseCost
from robustgames.regression.exact.data import RESIDUAL_ROUNDOFF, RotatedData
from robustgames.regression.exact.search import bound_radii, find_global_minimum, invert_hessian
from robustgames.regression.exact.symmetric import SymmetricCondition, SymmetricRoot
from robustgames.regression.parameters import AttackParameters, compute_quartic_weight
from robustgames.regression.results import ModelProfile, Solution

# At an equilibrium, no learner can save more than this share of its cost.
MAX_REGRET = 1e-9
# Each candidate needs a global search.
MAX_CANDIDATES = 12


class _CheckedCandidate(NamedTuple):
    """A root of the first-order condition, and what a learner saves by deviating from it."""

    solution: Solution
    regret: float
    is_equilibrium: bool


def estimate_response_error(cost: ResponseCost, u: Array, is_unique: bool = True) -> float:
    """Return the larger relative error in θ and in the predictions, at a minimizer of the cost.

    It is the effect of one more Newton step and of roundoff. If there are other minimizers, the
    Hessian may be singular, and it is the relative error in the first-order condition.
    """
    value, gradient, hessian = cost.compute_derivatives(u)
    perturbations = np.column_stack([gradient, cost.compute_gradient_roundoff(u)])
    if is_unique:
        steps = (invert_hessian(hessian) @ perturbations).T
        return cost.data.measure_error(cost.recover_models(np.vstack([u, u + steps]))[0])
    # No cost is below zero, so one that is only roundoff is least.
    if value <= (floor := cost.data.residual_roundoff**2):
        return RESIDUAL_ROUNDOFF
    return compute_norm(perturbations.ravel()) * compute_norm(u) / (value + floor)


def find_equilibrium(data: RotatedData, parameters: AttackParameters) -> Solution:
    """Return the cheapest symmetric equilibrium that is found, for two or more learners.

    Raises:
        NoEquilibriumError: If no candidate is a global best response to itself.
    """
    candidates = list(_check_candidates(SymmetricCondition(data, parameters)))
    if equilibria := [each.solution for each in candidates if each.is_equilibrium]:
        cheapest = min(equilibria, key=lambda solution: solution.value)
        return replace(cheapest, unique=len(equilibria) == 1)
    best, regret, _ = min(candidates, key=lambda candidate: candidate.regret)
    raise NoEquilibriumError(
        "No symmetric equilibrium of the exact game was found, though one may exist. The best "
        f"candidate, in .best, costs {best.value:.6g}, and a learner saves {regret:.6g} by "
        "deviating. Use it as an approximate equilibrium, or solve the game of Eq. 11.",
        best,
        regret,
    )


def _check_candidates(condition: SymmetricCondition) -> Iterator[_CheckedCandidate]:
    """Yield the roots, cheapest first. The best response to each is the start for another."""
    data, parameters, starts = condition.data, condition.parameters, _list_starts(condition)
    known, pending = list[SymmetricRoot](), list[tuple[Solution, Array]]()
    for _ in range(MAX_CANDIDATES):
        with np.errstate(all="ignore"):
            roots = [root for start in starts if (root := condition.find_root(start))]
        # If there is no root at all, the candidate is the equilibrium of Eq. 11.
        for root in roots if roots or known else [SymmetricRoot(starts[1], starts[1][None])]:
            if not any(map(root.is_close, known)):
                known.append(root)
                pending.append((_build_candidate(condition, root), root.w))
        if not pending:
            return
        solution, w = pending.pop(int(np.argmin([each.value for each, _ in pending])))
        others = data.learner.read_profile("others", solution, parameters.n_learners - 1)
        cost = ResponseCost.from_opponents(data, others, parameters)
        response = find_global_minimum(cost)
        regret = solution.value - response.value
        tolerance = MAX_REGRET * solution.value + cost.estimate_roundoff(solution.value)
        if is_equilibrium := response.u is not None and regret <= tolerance:
            # One learner's own cost shares no formula with the condition that gave the root.
            u = solve_triangular(cost.L, w, lower=True)
            error = estimate_response_error(cost, u, response.unique)
            solution = replace(solution, error=max(solution.error, error))
        yield _CheckedCandidate(solution, regret, is_equilibrium)
        starts = [] if response.u is None else [cost.L @ response.u]


def _list_starts(condition: SymmetricCondition) -> list[Array]:
    """Return w = 0, the w of Eq. 15, and points near the roots."""
    data, parameters = condition.data, condition.parameters
    (X, y, _), (n, _, attack_cost) = data.projected, parameters
    if not len(origin := np.zeros(X.shape[1])):
        return [origin, origin]
    c = compute_quartic_weight(parameters.compute_coupling(data.learner.summary.squared_gap), n)
    approximate = minimize_unconstrained(NormObjective(LeastSquares.from_matrix(X, y), c))
    # No attack affects a learner who plays w = 0, so no equilibrium costs more than that.
    others = ModelProfile(np.zeros((1, data.learner.size)), np.zeros(1), np.ones(1))
    lower, upper = bound_radii(ResponseCost.from_opponents(data, others, parameters))
    with np.errstate(all="ignore"):
        points = condition.bracket_roots(lower * (attack_cost / n) ** 0.5, upper * attack_cost**0.5)
    return [origin, approximate, *points]


def _build_candidate(condition: SymmetricCondition, root: SymmetricRoot) -> Solution:
    learner, (n, attack_prob, attack_cost) = condition.data.learner, condition.parameters
    thetas, intercepts = condition.recover_models(np.vstack([root.w, root.w + root.errors]))
    profile = ModelProfile(thetas[:1], intercepts[:1], np.array([float(n)]))
    return Solution(
        thetas[0].copy(),
        float(intercepts[0]),
        learner.names,
        value=ProfileCosts(learner, profile).compute_exact_costs(attack_prob, attack_cost).item(),
        error=condition.data.measure_error(thetas),
        method="symmetric root",
    )
