"""The alternatives: the textbook CVXPY forms, and L-BFGS-B on the Gram matrix."""

from contextlib import suppress

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize

from robustgames import sets

SOLVERS = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]


def compute_quartic_weight(y, z, n_learners, attack_prob, attack_cost):
    return attack_prob * (n_learners + 1) * np.sum((z - y) ** 2) / (2 * attack_cost**2)


def declare_game(X, y, c, constraints):
    theta, intercept = cp.Variable(X.shape[1], name="theta"), cp.Variable()
    objective = cp.sum_squares(X @ theta + intercept - y) + c * cp.square(cp.sum_squares(theta))
    return cp.Problem(cp.Minimize(objective), constraints(theta))


def declare_robust_problem(X, y, penalty, constraints):
    theta, intercept = cp.Variable(X.shape[1], name="theta"), cp.Variable()
    objective = cp.norm(X @ theta + intercept - y) + penalty(theta)
    return cp.Problem(cp.Minimize(objective), constraints(theta))


def list_solver_calls(declare):
    """A call that declares the problem and solves it, for each solver that does not give up."""
    calls = []
    for solver in SOLVERS:
        with suppress(cp.SolverError):
            declare().solve(solver)
            calls.append(lambda solver=solver: declare().solve(solver))
    return calls


def solve_lbfgsb(X, y, c, bound):
    """The game on a box, run until the objective stops falling."""
    X, y = X - X.mean(axis=0), y - y.mean()
    gram, cross_moments = X.T @ X, X.T @ y

    def evaluate_objective(theta):
        fitted, length = gram @ theta, theta @ theta
        value = theta @ (fitted - 2 * cross_moments) + c * length**2
        return value, 2 * (fitted - cross_moments) + 4 * c * length * theta

    bounds, options = [(-bound, bound)] * len(cross_moments), {"ftol": 1e-16, "gtol": 1e-12}
    return minimize(
        evaluate_objective,
        np.zeros(len(cross_moments)),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options=options,
    ).x


def build_binding_sets(unconstrained):
    """Return each named set, sized so that it binds, and the same set in plain CVXPY."""
    rng, size = np.random.default_rng(0), np.linalg.norm(unconstrained)
    side, sum_bound, radius = (
        0.5 * abs(unconstrained).max(),
        0.5 * abs(unconstrained).sum(),
        0.5 * size,
    )
    A, root = rng.standard_normal((2, 2 * len(unconstrained), len(unconstrained))) / size
    P = root.T @ root
    return {
        "`NonNegative`": (sets.NonNegative(), lambda t: [t >= 0]),
        "`Box`": (sets.Box(-side, side), lambda t: [t >= -side, t <= side]),
        "ℓ1 `Ball`": (sets.Ball(sum_bound, 1), lambda t: [cp.norm1(t) <= sum_bound]),
        "ℓ2 `Ball`": (sets.Ball(radius), lambda t: [cp.norm(t) <= radius]),
        "`Simplex`": (sets.Simplex(), lambda t: [t >= 0, cp.sum(t) == 1]),
        "`Monotone`": (sets.Monotone(), lambda t: [cp.diff(t) >= 0]),
        "`Polyhedron`": (sets.Polyhedron(A, 0.3), lambda t: [A @ t <= 0.3]),
        "`Ellipsoid`": (sets.Ellipsoid(P), lambda t: [cp.norm(root @ t) <= 1]),
    }


def build_binding_function(unconstrained):
    """Constraints that no named set covers: linear rows, auxiliary variables and a cone."""
    budget, radius = 0.5 * abs(unconstrained).sum(), 0.5 * np.linalg.norm(unconstrained)
    return lambda t: [cp.norm1(t) <= budget, cp.norm(t) <= radius, t[0] >= t[1]]
