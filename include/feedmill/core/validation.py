"""Turns msgspec's account of a wrong value into a sentence with the valid choices."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import inspect

_ERROR = re.compile(r"(?P<problem>.*?)(?: - at `\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`")
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")
_WRONG_VALUE = re.compile(r"Expected `|Invalid (enum )?value|Number out of range")
_STEP = re.compile(r"\w+|\[\.\.\.\]")
_MAX_SHOWN_CHARACTERS = 80


def explain(message: str, values: Any, struct_type: type) -> str:
    """Return what is wrong with some values, given the message with which msgspec refused to convert them."""
    error = _ERROR.fullmatch(message)
    assert error  # Any text matches.
    problem = error["problem"]
    path = error["path"] or ""
    steps = _STEP.findall(path)
    expected = _type_at(inspect.type_info(struct_type), steps)
    place = f" in {path}" if path else ""

    unknown = _UNKNOWN_FIELD.fullmatch(problem)
    if unknown:
        return f"unknown field `{unknown[1]}`{place}. {_suggest_field(unknown[1], expected)}"
    missing = _MISSING_FIELD.fullmatch(problem)
    if missing:
        return f"{missing[1]} is required{place}."
    if not _WRONG_VALUE.match(problem):  # A struct's own check has written the sentence.
        return problem + place
    sentence = f"{path} is {_describe(expected)}"
    with suppress(LookupError, TypeError):
        sentence += f", not {_value_at(values, steps)!r:.{_MAX_SHOWN_CHARACTERS}}"
    return f"{sentence}."


def _alternatives(value_type: inspect.Type) -> Iterator[inspect.Type]:
    """Yield the types that a value may have, other than None."""
    if isinstance(value_type, inspect.Metadata):
        yield from _alternatives(value_type.type)
    elif isinstance(value_type, inspect.UnionType):
        for member in value_type.types:
            yield from _alternatives(member)
    elif not isinstance(value_type, inspect.NoneType):
        yield value_type


def _type_at(value_type: inspect.Type, steps: list[str]) -> inspect.Type:
    for step in steps:
        for alternative in _alternatives(value_type):
            match alternative:
                case inspect.StructType(fields=fields):
                    value_type = next((field.type for field in fields if field.encode_name == step), value_type)
                case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
                    value_type = inner
                case inspect.TupleType(item_types=items):
                    value_type = items[int(step)]
    return value_type


def _value_at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        value = value[int(step) if step.isdecimal() else step]
    return value


def _suggest_field(name: str, value_type: inspect.Type) -> str:
    structs = [struct for struct in _alternatives(value_type) if isinstance(struct, inspect.StructType)]
    names = [field.encode_name for struct in structs for field in struct.fields]
    similar = difflib.get_close_matches(name, names, 1)
    guess = f"Did you mean {similar[0]}? " if similar else ""
    return f"{guess}The choices are {', '.join(names)}."


def _describe(value_type: inspect.Type) -> str:
    """Return in words what a type allows. Text with a pattern is described by its ``Meta(description=...)``."""
    match value_type:
        case inspect.Metadata(type=inspect.StrType(pattern=str()), extra_json_schema={"description": description}):
            return description
        case inspect.Metadata(type=inner):
            return _describe(inner)
        case inspect.UnionType(types=members):
            return " or ".join(_describe(member) for member in members if not isinstance(member, inspect.NoneType))
        case inspect.LiteralType(values=values):
            return "one of " + ", ".join(map(repr, values))
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType():
            return f"a whole number{_describe_bounds(value_type)}"
        case inspect.FloatType():
            return f"a number{_describe_bounds(value_type)}"
        case inspect.StrType(pattern=None, min_length=None, max_length=None):
            return "text"
        case inspect.StrType(pattern=None, min_length=shortest, max_length=longest):
            return f"text{_describe_length(shortest, longest, 'characters')}"
        case inspect.StrType():
            return "text of the form that the manual gives"
        case inspect.CollectionType(min_length=shortest, max_length=longest):
            return f"a list{_describe_length(shortest, longest, 'items')}"
        case inspect.TupleType(item_types=items):
            return f"a list of {len(items)} items"
        case inspect.DictType() | inspect.StructType():
            return "a dict"
    return f"a {type(value_type).__name__.removesuffix('Type').lower()}"


def _describe_bounds(number: inspect.IntType | inspect.FloatType) -> str:
    if number.ge is not None and number.le is not None:
        return f" from {number.ge} to {number.le}"
    limits = {"of at least": number.ge, "above": number.gt, "of at most": number.le, "below": number.lt}
    return " and".join(f" {words} {limit}" for words, limit in limits.items() if limit is not None)


def _describe_length(shortest: int | None, longest: int | None, unit: str) -> str:
    if longest is None:
        return f" of {shortest} or more {unit}" if shortest else ""
    if shortest == longest:
        return f" of {longest} {unit}"
    return f" of {shortest or 0} to {longest} {unit}"
