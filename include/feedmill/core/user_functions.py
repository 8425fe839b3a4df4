"""Loads a function of the user's that is to run in this process."""

from collections.abc import Callable
from typing import Any

from feedmill.core.subprocess_main import load_code
from feedmill.errors import SettingsError, describe_exception


def load_function(setting: str, value: Any) -> Callable[..., Any]:
    """Return the function that a setting holds or names, or raise SettingsError."""
    try:
        function = load_code(value)
    except Exception as error:
        raise SettingsError(f"{setting}={value!r} cannot be loaded: {describe_exception(error)}") from error
    if not callable(function):
        raise SettingsError(f'{setting} is a function, "module:function" or "file.py:function".')
    return function
