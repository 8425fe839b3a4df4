"""Loads a spec from a dict, a built-in name or a YAML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from feedmill.core.settings import checked
from feedmill.errors import SettingsError
from feedmill.slots.spec.model import SlotsSpec, check_pad_is_free
from feedmill.sources.inputs import Inputs
from feedmill.sources.yaml_files import parse_yaml

_BUILT_IN = {"criteo": Path(__file__).with_name("criteo.yaml")}


def load_spec(setting: Any, inputs: Inputs) -> SlotsSpec:
    """Return the checked spec that the setting ``spec`` stands for, and add it to the run's inputs."""
    if isinstance(setting, Mapping):
        spec = checked(setting, SlotsSpec, "spec")
    elif isinstance(setting, str) and setting in _BUILT_IN:
        spec = _parse_yaml(_BUILT_IN[setting].read_bytes(), setting)
    else:
        file = inputs.add_source("spec", setting).only_file()
        spec = _parse_yaml(file.read(), file.url)
    try:
        for slot in spec.slots:
            check_pad_is_free(slot)
    except ValueError as error:
        raise SettingsError(f"spec: {error}.") from None
    inputs.add_value("spec", msgspec.to_builtins(spec))
    return spec


def _parse_yaml(text: bytes, location: str) -> SlotsSpec:
    fields = parse_yaml(text, location)
    if not isinstance(fields, dict):
        raise SettingsError(f"{location}: expected keys such as slots, but found a {type(fields).__name__}.")
    return checked(fields, SlotsSpec, location)
