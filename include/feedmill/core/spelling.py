"""Names settings in messages, as the interface in use spells them.

A message is written with Python's spelling, which is also Airflow's. The command rewrites it before it is shown.
"""

import ast
import re
import shlex
from collections.abc import Collection
from typing import Any

from feedmill.core.settings import JobSettings

_TEXT = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_VALUE = rf"{_TEXT}|True|False|\d+(?:\.\d+)?%?|\[[^\]\n]*\]|\([^)\n]*\)|\{{[^}}\n]*\}}"
# The user's own text is in double quotes. It is matched first, so that nothing in it is taken for a setting.
_MENTION = re.compile(
    rf'"(?:[^"\\\n]|\\.)*"|(?<![^\s(])(?P<name>\w+)=(?P<value>{_VALUE})|(?<=\b[Ss]et )(?P<bare>\w+)\b(?!=)'
)


def in_command_spelling(message: str) -> str:
    """Return a message with ``header=False`` as ``--no-header``, and ``set key_column`` as ``set --key-column``."""
    names = _setting_names(JobSettings)

    def respell(mention: re.Match[str]) -> str:
        if mention["bare"] in names:
            return _option(mention["bare"])
        if mention["name"] in names:
            return _option_with_value(mention["name"], mention["value"])
        return mention[0]

    return _MENTION.sub(respell, message)


def _setting_names(settings: type[JobSettings]) -> Collection[str]:
    names = set(settings.__struct_fields__) - {"source"}
    return names.union(*map(_setting_names, settings.__subclasses__()))


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option_with_value(name: str, written: str) -> str:
    value: Any = written
    if not written.startswith("{"):  # The command takes a dict as JSON.
        try:
            value = ast.literal_eval(written)
        except (ValueError, SyntaxError):
            value = written
    if isinstance(value, bool):
        return _option(name if value else f"no_{name}")
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not text.isprintable():
        text = text.encode("unicode_escape").decode()
    return f"{_option(name)} {shlex.quote(text)}"
