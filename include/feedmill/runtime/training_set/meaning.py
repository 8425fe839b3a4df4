"""What an artifact's details say of its rows, which a shuffle hands on and a Loader needs."""

from typing import Any

from feedmill.store.artifact import Artifact

#: The kinds of artifact that hold training rows.
ALBUM_KIND = "album"
MULTISLOT_KIND = "multislot"
RANKS_KIND = "ranks"

#: A shuffle's labels, in the order of their numbers.
CLASSES = "_classes.json"
#: Held-out classes are numbered from here. None can then be taken for a class of training, and all fit an int32.
FIRST_HOLDOUT_CLASS = 1_000_000_000

# The details that say what the numbers in a row stand for.
_MEANING_KEYS = ("slots", "classes", "holdout_classes")
#: The settings of an album that vary a picture at random.
AUGMENTATION_SETTINGS = ("min_area", "flip", "rotation", "colour_jitter")


def meaning_of(details: dict[str, Any]) -> dict[str, Any]:
    """Return the details that two artifacts must share for their slots or class numbers to mean the same."""
    return {key: value for key, value in details.items() if key in _MEANING_KEYS}


def augmentation_of(artifacts: list[Artifact]) -> dict[str, Any]:
    """Return the settings with which the pictures of some albums or shuffles are augmented. The mildest wins."""
    merged: dict[str, Any] = {}
    for artifact in artifacts:
        own = _album_augmentation(artifact) if artifact.kind == ALBUM_KIND else artifact.details.get("augmentation", {})
        for name, value in own.items():
            milder = max if name == "min_area" else min
            merged[name] = milder(value, merged.get(name, value))
    return merged


def _album_augmentation(album: Artifact) -> dict[str, Any]:
    settings = album.manifest.settings
    given = {name: settings[name] for name in AUGMENTATION_SETTINGS if settings.get(name) is not None}
    if not (settings.get("faces") or settings.get("align")):
        return given
    plain_rows = album.stats["rows_out"] / settings["copies"] + album.stats.get("holdout_rows", 0)
    if album.stats.get("unaligned_faces", 0) > plain_rows / 2:
        return given
    return {"min_area": 1, "rotation": 0, **given}  # Aligned faces stay aligned, as in the album's own copies.


def largest_cardinalities(artifacts: list[Artifact]) -> dict[str, int] | None:
    """Return each slot's largest cardinality among some artifacts, or None if one does not state them."""
    stated = [artifact.details.get("cardinalities") for artifact in artifacts]
    if not stated or None in stated:
        return None
    return {slot: max(each[slot] for each in stated if each) for slot in stated[0] or {}}
