"""Validation of scalar and vector arguments. Each error names the argument at fault."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustgames.data.conversion import convert_with_names, get_row_index
from robustgames.errors import InputError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

EPS = float(np.finfo(float).eps)


def check_scalar(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return ``value`` as a finite float within the given bounds, or raise ``InputError``."""
    if isinstance(value, (float, int)):
        number = value
    else:
        array = convert_to_float_array(name, value)
        if array.size != 1:
            raise InputError(f"{name} must be one number, but has shape {array.shape}.")
        number = array.item()
    if not abs(number) <= sys.float_info.max:  # math.isfinite overflows on a huge int.
        raise InputError(f"{name} must be a finite number, but is {value}.")
    if above is not None and number <= above:
        raise InputError(f"{name} must be above {above:g}, but is {number:g}.")
    if at_least is not None and number < at_least:
        raise InputError(f"{name} must be at least {at_least:g}, but is {number:g}.")
    if at_most is not None and number > at_most:
        raise InputError(f"{name} must be at most {at_most:g}, but is {number:g}.")
    return float(number)


def check_integer(name: str, value: object, *, at_least: int = 1) -> int:
    """Return ``value`` as an int, or raise ``InputError``. 5.0 is accepted, and True is not."""
    number = check_scalar(name, value, at_least=at_least)
    if isinstance(value, bool) or not number.is_integer():
        raise InputError(f"{name} must be a whole number, but is {value}.")
    return int(number)


def check_bool(name: str, value: object) -> bool:
    """Return ``value`` as a bool. Other objects with a truth value, such as "no", are rejected."""
    if not isinstance(value, (bool, np.bool_)):
        raise InputError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def convert_to_real_array(name: str, values: object) -> NDArray[Any]:
    """Return an array of any real dtype, with NaN for missing values. It may share memory."""
    return convert_with_names(name, values)[0]


def convert_to_float_array(name: str, values: object) -> Array:
    """Return a float64 array, with NaN for missing values. It may share memory with ``values``."""
    return convert_with_names(name, values)[0].astype(float, copy=False)


def check_finite(name: str, array: Array) -> Array:
    """Return ``array`` unchanged, or raise ``InputError`` at its first NaN or infinity."""
    if np.count_nonzero(np.isfinite(array)) < array.size:
        index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        raise InputError(
            f"{name} holds NaN or infinity, first at index {', '.join(map(str, index))}. "
            "Drop or fill the missing values."
        )
    return array


def check_vector(name: str, values: object) -> Array:
    """Return a finite 1-D array from a list, a series or one column. It may share memory."""
    array = convert_to_float_array(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be a vector or one column, but has shape {array.shape}.")
    return check_finite(name, array)


def copy_readonly(array: ArrayLike) -> Array:
    """Return a read-only float64 copy, for objects that must not change with the caller's array."""
    copy = np.array(array, dtype=float)
    copy.flags.writeable = False
    return copy


def check_same_index(**arguments: object) -> None:
    """Raise ``InputError`` if the arguments' pandas indexes differ, since pairing is ambiguous."""
    for first_name, first in arguments.items():
        if (first_index := get_row_index(first)) is None:
            continue
        for name, values in arguments.items():
            index = None if values is first else get_row_index(values, compute=True)
            if index is not None and not index.equals(first_index):
                raise InputError(
                    f"The pandas indexes of {first_name} and {name} disagree. Align them with "
                    ".loc, or pass .to_numpy() to pair the rows by position."
                )
        return
