"""``artifact://NAME[/PARTITION | /FROM..TO][@VERSION]``."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

from natsort import natsort_keygen

from feedmill.errors import SettingsError

SCHEME = "artifact://"

_ADDRESS = re.compile(r"([^/@]+)(?:/([^/@]+))?(?:@([^/@]+))?")
_DAY_FORMATS = {r"\d{4}-\d\d-\d\d": "%Y-%m-%d", r"(19|20)\d{6}": "%Y%m%d"}


@dataclass(frozen=True)
class Address:
    name: str
    partition: str | None = None
    version: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.removeprefix(SCHEME))
        if not match:
            raise SettingsError(f"Expected {SCHEME}NAME[/PARTITION][@VERSION], but got {text!r}.")
        return cls(*match.groups())


def partitions_in_range(span: str, stored: Callable[[], list[str]]) -> list[str]:
    """Return every day or whole number of ``FROM..TO``. Of other names, return the stored ones in between."""
    first, _, last = span.partition("..")
    partitions = _count_through(first, last)
    if partitions is None:
        key = natsort_keygen()
        partitions = sorted({first, last, *(p for p in stored() if key(first) < key(p) < key(last))}, key=key)
    if not partitions or partitions[0] != first:
        raise SettingsError(f"The range {span} ends before it starts.")
    return partitions


def _count_through(first: str, last: str) -> list[str] | None:
    for pattern, form in _DAY_FORMATS.items():
        if re.fullmatch(pattern, first) and re.fullmatch(pattern, last):
            try:
                start, end = date.fromisoformat(first), date.fromisoformat(last)
            except ValueError as error:
                raise SettingsError(f"{first}..{last} is not a range of days: {error}.") from None
            return [(start + timedelta(day)).strftime(form) for day in range((end - start).days + 1)]
    if re.fullmatch(r"\d{1,5}", first) and re.fullmatch(r"\d{1,5}", last):
        return [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]
    return None
