"""The optimality check, which accepts or rejects every answer.

It takes only a problem and a point. Its scales and its active set come from those, and never from
the solver that found the point.

- ``structured`` bounds the error by strong convexity. It is cheap, and often suffices.
  ``lagrangian``, ``tangents`` and ``active_rows`` give it the residuals.
- ``conic`` measures the residuals of any cone program's KKT conditions, and their effect.
- ``regression`` turns that measure into errors of θ and of the predictions.
- ``uniqueness`` decides whether there are other minimizers.
"""

from robustgames.convex.solvers.optimality.conic import (
    KKTErrors,
    check_kkt_conditions,
    sample_roundoff,
)

__all__ = ["KKTErrors", "check_kkt_conditions", "sample_roundoff"]
