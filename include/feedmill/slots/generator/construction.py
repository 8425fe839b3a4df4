"""Constructs a user's generator, and sets it up as the main block of a PaddleRec reader would."""

import inspect
from collections.abc import Callable
from typing import Any

from feedmill.slots.generator.base import MultiSlotDataGenerator

_SETUP_METHODS = ("init", "setup")


def construct_generator(generator_class: Any, arguments: dict[str, Any]) -> MultiSlotDataGenerator:
    """Return an instance, whose ``init`` or ``setup`` has been called if it has one.

    :param arguments: For the constructor or, if that takes none, for that method.
    """
    if not (isinstance(generator_class, type) and issubclass(generator_class, MultiSlotDataGenerator)):
        name = getattr(generator_class, "__name__", generator_class)
        raise TypeError(f"{name} must derive from feedmill.MultiSlotDataGenerator")
    name = next((name for name in _SETUP_METHODS if callable(getattr(generator_class, name, None))), None)
    if name is None:
        return generator_class(**arguments)

    takes_arguments = bool(inspect.signature(generator_class).parameters)
    generator, is_set_up = _construct_watching(name, generator_class, arguments if takes_arguments else {})
    if is_set_up:
        return generator
    set_up = getattr(generator, name)
    if not takes_arguments:
        set_up(**_arguments_for(set_up, arguments))
    elif _accepts(set_up, {}):
        set_up()
    return generator


def _construct_watching(name: str, generator_class: Any, arguments: dict[str, Any]) -> tuple[Any, bool]:
    """Return an instance, and whether its constructor has called the method of that name."""
    generator = generator_class.__new__(generator_class)
    method = getattr(generator, name)
    was_called = False

    def watched(*values: Any, **keywords: Any) -> Any:
        nonlocal was_called
        was_called = True
        return method(*values, **keywords)

    setattr(generator, name, watched)
    generator.__init__(**arguments)
    delattr(generator, name)
    return generator, was_called


def _arguments_for(init: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords to call ``init`` with. To ``init(config)``, the arguments can be the config itself."""
    as_config = {"config": arguments}
    if not _accepts(init, arguments) and _accepts(init, as_config):
        return as_config
    return arguments


def _accepts(function: Callable[..., Any], arguments: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError:
        return False
    return True
