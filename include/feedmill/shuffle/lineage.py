"""What a shuffle takes over from the artifacts that it reads: their layout, their meaning and their holdout."""

from dataclasses import replace
from typing import Any

from feedmill.errors import DataError, SettingsError
from feedmill.runtime.job import Run
from feedmill.shuffle.file_lists import listed_files
from feedmill.shuffle.holdout import HOLDOUT_FOLDER
from feedmill.shuffle.settings import CLASSES, ShuffleSettings
from feedmill.shuffle.text_rows import TextFile
from feedmill.sources.inputs import Inputs, Origin

KIND = "ranks"
_PROTO = "data_feed.proto"


def _details(origin: Origin) -> dict[str, Any]:
    return origin.artifact.details if origin.artifact and origin.artifact.kind in ("multislot", KIND) else {}


def _meaning(origin: Origin) -> dict[str, Any]:
    if origin.artifact and origin.artifact.kind == "album":
        return {"album": True}
    return {key: value for key, value in _details(origin).items() if key in ("slots", "classes")}


def _name(origin: Origin) -> str:
    return str(origin.artifact or origin.path)


def common_meaning(origins: list[Origin]) -> dict[str, Any]:
    """Return what the artifacts say their rows mean. Rows of different meanings cannot share a training set."""
    first, *others = origins
    if other := next((origin for origin in others if _meaning(origin) != _meaning(first)), None):
        raise DataError(
            f"{_name(first)} and {_name(other)} cannot be mixed: "
            "their slots, or the numbers of their labels, do not mean the same."
        )
    return _meaning(first)


def holdout_of(origins: list[Origin], settings: ShuffleSettings) -> dict[str, Any] | None:
    """Return the holdout that the result has: the one asked for, or else one that an earlier shuffle made."""
    if settings.holdout:
        return {"fraction": settings.holdout, "by": settings.holdout_by}
    return next((holdout for origin in origins if (holdout := _details(origin).get("holdout"))), None)


def keeps_sides(origins: list[Origin], settings: ShuffleSettings) -> bool:
    """Whether rows stay on the side where an earlier shuffle put them, and are not judged afresh."""
    if not settings.holdout:
        return True
    from_albums = [origin for origin in origins if "classes" in _details(origin)]
    for origin in from_albums:
        if _details(origin).get("holdout") != holdout_of(origins, settings):
            raise SettingsError(
                f"The rows of {_name(origin)} no longer say which record they are of, so another holdout could put "
                "a photo on both sides. Shuffle the album itself with this holdout."
            )
    return bool(from_albums)


def text_files(origins: list[Origin], settings: ShuffleSettings, inputs: Inputs) -> list[TextFile]:
    """Return the files to read, without the padding of an earlier shuffle."""
    files: list[TextFile] = []
    keep_sides = keeps_sides(origins, settings)
    for origin in origins:
        details = _details(origin)
        if not details:
            files += [TextFile(file, settings.layout) for file in listed_files(origin, settings.file_list, inputs)]
            continue
        assert origin.artifact
        layout = "lines" if settings.layout == "lines" else details.get("layout", "lines")
        padding = details.get("padding", {})
        unpadded = [replace(file, size=file.size - padding.get(file.name, 0)) for file in origin.files]
        files += [TextFile(file, layout) for file in unpadded if file.size]
        if details.get("holdout"):
            held = [inputs.file_of(origin.artifact, f"{HOLDOUT_FOLDER}/{file.name}") for file in origin.files]
            files += [TextFile(file, layout, keep_sides) for file in held]
    if len({text.layout == "lines" for text in files}) > 1:
        raise SettingsError('Only some of the sources are whole lines. To take them all that way, set layout="lines".')
    return files


def carry_side_files(run: Run, origins: list[Origin]) -> None:
    """Copy the files that explain the rows."""
    artifacts = [origin.artifact for origin in origins if origin.artifact and _details(origin)]
    for name in (_PROTO, CLASSES):
        # A table of classes only grows, so the longest explains them all.
        if copies := [artifact.read(name) for artifact in artifacts if artifact.has(name)]:
            run.draft.write_side_file(name, max(copies, key=len))
