"""The scalar functions of a tape, each with its first and second derivative."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, huber, xlogy

from robustgames.data.checks import Array

type Derivatives = tuple[Array, Array, Array]

# An exponential that underflows has a zero derivative, which would pass for a stationary point.
MIN_EXPONENT = -500.0


@dataclass(frozen=True, eq=False)
class ScalarFunction:
    """A function φ(a; p) of one argument and one constant parameter.

    Attributes:
        differentiate: Maps arrays of a and p to φ, φ′ and φ″.
        has_positive_domain: Whether φ is defined only for a ≥ 0, or only for a > 0.
        degree: The power of the argument's unit that φ has, or None if that power is p.
        is_dimensionless: Whether the argument varies on a scale of 1, as that of exp does.
    """

    differentiate: Callable[[Array, Array], Derivatives]
    has_positive_domain: bool = False
    degree: float | None = 0.0
    is_dimensionless: bool = False

    def evaluate(self, a: Array, parameters: Array, thresholds: Array | None) -> Derivatives:
        """Return φ, φ′ and φ″ at a.

        Args:
            a: The arguments.
            parameters: The value of p for each argument.
            thresholds: If given, a function with a positive domain is replaced below these
                positive values by its second-order Taylor polynomial, so that it is defined
                everywhere. If None, a negative argument counts as 0.
        """
        if not self.has_positive_domain:
            return self.differentiate(a, parameters)
        if thresholds is None:
            value, slope, curvature = self.differentiate(np.maximum(a, 0), parameters)
            return value, slope, np.where(a > 0, curvature, 0)
        value, slope, curvature = self.differentiate(np.maximum(a, thresholds), parameters)
        offset = np.minimum(a - thresholds, 0)
        change = curvature * offset
        return value + (slope + change / 2) * offset, slope + change, curvature


def _differentiate_identity(a: Array, _: Array) -> Derivatives:
    return a, np.ones(a.size), np.zeros(a.size)


def _differentiate_power(a: Array, p: Array) -> Derivatives:
    return a**p, p * a ** (p - 1), p * (p - 1) * a ** (p - 2)


def _differentiate_absolute_power(a: Array, p: Array) -> Derivatives:
    value, slope, curvature = _differentiate_power(abs(a), p)
    return value, np.copysign(slope, a), curvature


def _differentiate_rectified_power(a: Array, p: Array) -> Derivatives:
    value, slope, curvature = _differentiate_power(np.maximum(a, 0), p)
    return value, slope, np.where(a > 0, curvature, 0)


def _differentiate_exp(a: Array, _: Array) -> Derivatives:
    value = np.exp(np.maximum(a, MIN_EXPONENT))
    return value, value, value


def _differentiate_log(a: Array, _: Array) -> Derivatives:
    return np.log(a), 1 / a, -1 / a**2


def _differentiate_entropy(a: Array, _: Array) -> Derivatives:
    return -xlogy(a, a), -1 - np.log(a), -1 / a


def _differentiate_logistic(a: Array, _: Array) -> Derivatives:
    slope = expit(np.maximum(a, MIN_EXPONENT))
    return np.logaddexp(0, a), slope, slope * expit(-a)


def _differentiate_huber(a: Array, threshold: Array) -> Derivatives:
    return 2 * huber(threshold, a), 2 * a.clip(-threshold, threshold), 2.0 * (abs(a) < threshold)


def _differentiate_sine(a: Array, phase: Array) -> Derivatives:
    value = np.sin(a + phase)
    return value, np.cos(a + phase), -value


IDENTITY = ScalarFunction(_differentiate_identity, degree=1)
INTEGER_POWER = ScalarFunction(_differentiate_power, degree=None)
POSITIVE_POWER = ScalarFunction(_differentiate_power, has_positive_domain=True, degree=None)
ABSOLUTE_POWER = ScalarFunction(_differentiate_absolute_power, degree=None)
RECTIFIED_POWER = ScalarFunction(_differentiate_rectified_power, degree=None)
EXP = ScalarFunction(_differentiate_exp, is_dimensionless=True)
LOG = ScalarFunction(_differentiate_log, has_positive_domain=True)
ENTROPY = ScalarFunction(_differentiate_entropy, has_positive_domain=True, degree=1)
LOGISTIC = ScalarFunction(_differentiate_logistic, is_dimensionless=True)
HUBER = ScalarFunction(_differentiate_huber, degree=2)
SINE = ScalarFunction(_differentiate_sine, is_dimensionless=True)
