"""Resolves the settings ``source`` and ``deletes``, each of which may name files or hold arrays."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from feedmill.sources.inputs import Inputs
from feedmill.sources.origins import Source
from feedmill.store.artifact import Artifact

if TYPE_CHECKING:
    from feedmill.params.inputs.in_memory import InMemoryRows

RowSource: TypeAlias = "Source | InMemoryRows"


def add_input(inputs: Inputs, role: str, given: Any, may_be_empty: bool, keys_only: bool = False) -> RowSource:
    """Make a setting's value an input of the run, and return its rows.

    :param may_be_empty: Whether a folder may hold no file.
    """
    if given is None:
        return Source([])
    if is_nothing(given):
        inputs.add_value(role, [])
        return Source([])
    if _names_files(given):
        return inputs.add_source(role, given, may_be_empty=may_be_empty)

    from feedmill.params.inputs.in_memory import InMemoryRows  # It loads pyarrow, which text does without.

    rows = InMemoryRows(given, keys_only)
    inputs.add_value(role, rows.fingerprint())
    return rows


def is_nothing(given: Any) -> bool:
    return given is None or (isinstance(given, list | tuple) and not given)


def _names_files(given: Any) -> bool:
    if not isinstance(given, list | tuple):
        return isinstance(given, str | os.PathLike | Mapping | Artifact)
    if isinstance(given, tuple) and given and isinstance(given[0], list):
        return False  # The list holds keys, which may be text as paths are.
    return all(map(_names_files, given))
