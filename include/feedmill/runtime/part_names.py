"""The numbered names of an artifact's parts."""

import posixpath
from collections import Counter


class PartNames:
    """Hands out ``part-00000``, ``part-00001`` and so on, and remembers them so that they can be renumbered."""

    def __init__(self) -> None:
        #: The suffix of each name that was handed out, in order.
        self.suffixes: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def next(self, suffix: str, folder: str = "") -> str:
        """Return the next name in a folder. Each folder counts from 0."""
        name = posixpath.join(folder, f"part-{self._counts[folder]:05d}{suffix}")
        self._counts[folder] += 1
        self.suffixes[name] = suffix
        return name
