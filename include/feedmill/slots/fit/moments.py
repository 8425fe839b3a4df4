"""Works out the mean and the standard deviation of a standardised column: its moments."""

import json
import math
from fractions import Fraction

from msgspec import Struct

from feedmill.compute.arrays import Float64Array
from feedmill.slots.spec.model import ColumnSpec

#: The mean and the standard deviation of each standardised column, by its ``moments_key``.
#: A deviation of 0 stands for a column that has not varied. It holds only for the run that has seen every number.
MomentsByKey = dict[str, tuple[float, float]]

_STEPS_BEFORE_STANDARDISING = (
    "column",
    "split",
    "max_length",
    "keep",
    "width",
    "fill",
    "time",
    "time_zone",
    "clip",
    "log1p",
)

#: A deviation this small beside its mean is float64 rounding. It allows for some thousands of roundings.
_RELATIVE_NOISE = 2.0**-40
#: A deviation this small is what is left of a difference that should be 0, such as 0.1 + 0.2 - 0.3.
_ABSOLUTE_NOISE = 2.0**-50
#: Numbers that lie this close together, beside their size, are at most a few float32s apart.
_FLOAT32_NOISE = 2.0**-22


def moments_key(transforms: ColumnSpec) -> str:
    """Return what a column's moments are stored under. They hold only for the steps before them, so those are in it."""
    steps = {step: getattr(transforms, step) for step in _STEPS_BEFORE_STANDARDISING}
    return json.dumps({step: value for step, value in steps.items() if value is not None}, ensure_ascii=False)


def is_rounding_noise(mean: float, deviation: float) -> bool:
    """Return whether a deviation is 0, or only the rounding of float64s. Dividing by it would blow up other numbers."""
    return deviation <= max(_RELATIVE_NOISE * abs(mean), _ABSOLUTE_NOISE)


class ColumnSums(Struct, frozen=True):
    """What is needed of a column's numbers. Those of batches and of shards can be added.

    The sums are exact fractions, which add up to the same in any grouping. So threads and shards change no mean.
    They are kept as text, so that a stage can return them.
    """

    count: int = 0
    total: str = "0"
    squares: str = "0"
    lowest: float = math.inf
    highest: float = -math.inf

    @classmethod
    def of(cls, numbers: Float64Array) -> "ColumnSums":
        """Return the sums of one batch. They come from its variance, as adding up squares would lose that."""
        count = len(numbers)
        if count == 0:
            return cls()
        mean = Fraction(numbers.mean())
        mean_square = Fraction(numbers.var()) + mean**2
        return cls(count, str(mean * count), str(mean_square * count), float(numbers.min()), float(numbers.max()))

    def __add__(self, other: "ColumnSums") -> "ColumnSums":
        return ColumnSums(
            count=self.count + other.count,
            total=str(Fraction(self.total) + Fraction(other.total)),
            squares=str(Fraction(self.squares) + Fraction(other.squares)),
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )

    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation, which is exactly 0 if the numbers differ only by rounding."""
        mean = Fraction(self.total) / self.count
        deviation = math.sqrt(Fraction(self.squares) / self.count - mean**2)
        if is_rounding_noise(float(mean), deviation) or self._differ_by_float32_rounding():
            # Unlike the mean, the lowest number has no rounding error, so two days of one constant can be mixed.
            return self.lowest, 0.0
        return float(mean), deviation

    def _differ_by_float32_rounding(self) -> bool:
        """Whether the numbers are one value, rounded in several ways: 0.1 from text and from a float32 column."""
        spread = self.highest - self.lowest
        could_be_integers = spread >= 1  # Timestamps lie as close together, but they truly differ.
        return spread <= _FLOAT32_NOISE * abs(self.highest) and not could_be_integers
