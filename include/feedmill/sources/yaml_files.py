"""Parses a YAML file that a user has written."""

from typing import Any

import yaml

from feedmill.errors import SettingsError
from feedmill.sources.files import MAX_DEPTH

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TEXT_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def parse_yaml(text: bytes, location: str, as_text: bool = False) -> Any:
    """Return a document's value, or raise SettingsError.

    :param as_text: Whether numbers, flags and dates stay as they are written.
    """
    try:
        _check_depth(text, location)
        return yaml.load(text, _TEXT_LOADER if as_text else _LOADER)
    except yaml.reader.ReaderError as error:
        raise SettingsError(
            f"{location} is not text in UTF-8, at byte {error.position}. Save it in that encoding."
        ) from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{location} is not YAML: {error}") from None


def _check_depth(text: bytes, location: str) -> None:
    """Refuse deep nesting, which would overflow the stack of the loader in C. Its parser alone does not recurse."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise SettingsError(f"{location} is nested deeper than the limit of {MAX_DEPTH}.")
