"""Sequential quadratic programming (SQP), with DAQP's dual active-set method for each model."""

from collections.abc import Iterator

from robustgames.convex.program.problem import ConvexProblem
from robustgames.convex.solvers.candidate import EARLY_EXIT_TOLERANCE, Candidate, SolverResult
from robustgames.convex.solvers.quadratic_model import QuadraticModel
from robustgames.convex.solvers.ridge_path import estimate_minimizer

# DAQP is dense and unblocked, so past this size a sparse interior-point method is quicker.
MAX_FEATURE_COUNT = 700
MAX_ITERATIONS = 40
# The check's bound can be a hundred times the true error.
TARGET_ERROR = EARLY_EXIT_TOLERANCE / 100
# After a longer step, the active set or a norm's multiplier may still change.
MAX_FINAL_STEP = 5e-6
# After a relative step longer than this, a norm's own Hessian is not yet safe to use.
MAJORIZATION_STEP = 0.05


def accepts_problem(problem: ConvexProblem) -> bool:
    structure = problem.structure
    if structure is None or structure.is_empty or structure.size > MAX_FEATURE_COUNT:
        return False
    return QuadraticModel.accepts_structure(structure)


def solve_problem(problem: ConvexProblem, start: SolverResult | None) -> Iterator[Candidate]:
    objective, structure = problem.objective.to_dense(), problem.structure
    assert structure is not None
    theta = estimate_minimizer(objective) if start is None else start.theta
    theta, step_size = structure.move_toward_set(theta), 1.0
    gradient, hessian = objective.compute_derivatives(theta, majorize=True)
    model = QuadraticModel(structure, theta, gradient, hessian, start and start.multipliers)
    for _ in range(MAX_ITERATIONS):
        if (outcome := model.take_step(theta, gradient, hessian)) is None:
            return
        previous_size, (theta, _, step_size) = step_size, outcome
        # Convergence is quadratic, so the last two steps predict the next.
        is_newton_step = objective.loss_power == 2 or previous_size <= MAJORIZATION_STEP
        next_size = step_size**3 / previous_size**2 if is_newton_step else step_size
        if next_size <= TARGET_ERROR and step_size <= MAX_FINAL_STEP:
            break
        gradient, hessian = objective.compute_derivatives(theta, step_size > MAJORIZATION_STEP)
    yield Candidate(theta, "SQP", model.multipliers)
