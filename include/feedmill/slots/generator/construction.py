"""Constructs a user's generator, and sets it up as the main block of a PaddleRec reader would."""

import inspect
from collections.abc import Callable
from typing import Any

from feedmill.slots.generator.base import MultiSlotDataGenerator


def construct_generator(generator_class: Any, arguments: dict[str, Any]) -> MultiSlotDataGenerator:
    """Return an instance, whose ``init`` has been called if it has one.

    :param arguments: For the constructor or, if that takes none, for ``init``.
    """
    if not (isinstance(generator_class, type) and issubclass(generator_class, MultiSlotDataGenerator)):
        name = getattr(generator_class, "__name__", generator_class)
        raise TypeError(f"{name} must derive from feedmill.MultiSlotDataGenerator")
    if not callable(getattr(generator_class, "init", None)):
        return generator_class(**arguments)

    takes_arguments = bool(inspect.signature(generator_class).parameters)
    generator, has_called_init = _construct_watching_init(generator_class, arguments if takes_arguments else {})
    if has_called_init:
        return generator
    if not takes_arguments:
        generator.init(**_arguments_for(generator.init, arguments))
    elif _accepts(generator.init, {}):
        generator.init()
    return generator


def _construct_watching_init(generator_class: Any, arguments: dict[str, Any]) -> tuple[Any, bool]:
    """Return an instance, and whether its constructor has called ``init``."""
    generator = generator_class.__new__(generator_class)
    init = generator.init
    has_called_init = False

    def watched_init(*values: Any, **keywords: Any) -> Any:
        nonlocal has_called_init
        has_called_init = True
        return init(*values, **keywords)

    generator.init = watched_init
    generator.__init__(**arguments)
    del generator.init
    return generator, has_called_init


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
