"""Estimates how many distinct values a slot has.

The algorithm is from Flajolet, Fusy, Gandouet and Meunier, "HyperLogLog: the analysis of a near-optimal cardinality
estimation algorithm" (2007). A value's hash chooses a register, which keeps the longest run of zero bits that it has
seen. Sketches are merged by taking each register's maximum.
"""

import math

import numpy as np

from feedmill.compute.arrays import ByteArray

REGISTER_BITS = 11
#: The standard error is 1.04 / sqrt(REGISTERS), or 2.3%.
REGISTERS = 1 << REGISTER_BITS

#: The paper's alpha.
_BIAS_CORRECTION = 0.7213 / (1 + 1.079 / REGISTERS)
#: Below this estimate, the count of empty registers is the better guide (linear counting).
_SMALL_RANGE = 3 * REGISTERS


def estimate_distinct(registers: ByteArray) -> int:
    """Return about how many distinct values have been added."""
    estimate = _BIAS_CORRECTION * REGISTERS**2 / np.exp2(-registers.astype(float)).sum()
    empty = np.count_nonzero(registers == 0)
    if empty and estimate < _SMALL_RANGE:
        estimate = REGISTERS * math.log(REGISTERS / empty)
    return round(estimate)
