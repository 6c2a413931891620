"""Arithmetic that compiles to vector instructions. Calls into the C maths library would keep a loop scalar."""

import math
from typing import Any

import numpy as np

from mtirl_algos.tabular._solvers.compile import kernel

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding 1.5·2⁵² rounds to a whole number, and leaves that number in the low bits.
_ROUND = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Below this, products of probabilities would be subnormal numbers, which are very slow.
_NEGLIGIBLE = -300.0


@kernel
def exp(x: float) -> float:
    """eˣ for x ≤ 0, −∞ included."""
    clipped = max(x, _NEGLIGIBLE)
    shifted = clipped * (1 / math.log(2)) + _ROUND
    power = shifted - _ROUND
    rest = clipped - power * _LN2_HIGH - power * _LN2_LOW
    total = 0.0
    for coefficient in _EXP_SERIES:
        total = total * rest + coefficient
    scale: Any = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return total * scale if x > _NEGLIGIBLE else 0.0


@kernel
def log(x: float) -> float:
    """ln x for finite x ≥ 1."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    total: Any = 0.0
    for coefficient in _ATANH_SERIES:
        total = total * (ratio * ratio) + coefficient
    return total * ratio + np.int32(power) * math.log(2)
