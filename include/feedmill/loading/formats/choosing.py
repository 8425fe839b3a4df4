"""Finds the files and the format of a source's rows, and refuses artifacts that cannot share an epoch."""

from typing import Any

from feedmill.errors import DataError, SettingsError
from feedmill.loading.dataset import Dataset
from feedmill.loading.formats.splits import open_split
from feedmill.loading.row_format import RowFormat
from feedmill.loading.settings import LoaderSettings
from feedmill.runtime.training_set.holdout import held_out_groups
from feedmill.runtime.training_set.meaning import ALBUM_KIND, MULTISLOT_KIND, RANKS_KIND, meaning_of
from feedmill.store.artifact import Artifact

_SLOTS = "slots"
_RANKS = "ranks of pictures"
_ALBUM = "an album"


def open_rows(
    artifacts: list[Artifact], settings: LoaderSettings, pictures: dict[str, Any]
) -> tuple[Dataset, RowFormat[Any]]:
    """Return the blocks of the chosen split, and the format of their rows.

    :param pictures: The settings that only pictures take.
    """
    _require_one_training_set(artifacts)
    if settings.split == "holdout":
        _require_holdouts(artifacts)
    dataset = open_split(artifacts, settings.split, settings.threads)
    if dataset.row_count == 0:
        raise DataError(f"The split {settings.split} of {artifacts[0]} has no rows.")

    # Each format loads libraries that the others do not need.
    content = _content_of(artifacts[0])
    if content == _ALBUM:
        from feedmill.loading.formats.albums import AlbumRows

        return dataset, AlbumRows(artifacts, dataset, settings, **pictures)
    if content == _RANKS:
        from feedmill.loading.formats.ranks import RankRows

        return dataset, RankRows(artifacts, settings, **pictures)
    if pictures:
        raise SettingsError(f"{artifacts[0]} holds slots, and a Loader of those has no setting {min(pictures)}.")
    from feedmill.loading.formats.slots import SlotRows

    return dataset, SlotRows(artifacts, settings.threads)


def _content_of(artifact: Artifact) -> str:
    if artifact.kind == ALBUM_KIND:
        return _ALBUM
    if artifact.kind in (MULTISLOT_KIND, RANKS_KIND) and "slots" in artifact.details:
        return _SLOTS
    if artifact.kind == RANKS_KIND and artifact.details["layout"] != "lines":
        return _RANKS
    found = "a shuffle of plain lines" if artifact.kind == RANKS_KIND else f"of kind {artifact.kind}"
    advice = " SkipGramReader reads those." if artifact.kind in ("graph", "walks") else ""
    raise DataError(f"A Loader reads ranks of pictures, albums and MultiSlot, but {artifact} is {found}.{advice}")


def _require_one_training_set(artifacts: list[Artifact]) -> None:
    first, *others = artifacts
    content = _content_of(first)
    for other in others:
        if _content_of(other) != content:
            raise DataError(f"{first} holds {content} and {other} {_content_of(other)}, which cannot be mixed.")
        if meaning_of(other.details) != meaning_of(first.details):
            raise DataError(
                f"{first} and {other} cannot be mixed: "
                "their slots, or the numbers of their labels, do not mean the same."
            )
        holdouts = first.details.get("holdout"), other.details.get("holdout")
        groups = held_out_groups(holdouts[0]) or held_out_groups(holdouts[1])
        if groups and holdouts[0] != holdouts[1]:
            raise DataError(f"{first} and {other} cannot be mixed: one holds out {groups} that the other trains on.")


def _require_holdouts(artifacts: list[Artifact]) -> None:
    for artifact in artifacts:
        if not artifact.details.get("holdout"):
            maker = "shuffle it" if artifact.manifest.settings.get("generator") else "run its job"
            raise SettingsError(f'{artifact} has no holdout. For split="holdout", {maker} with such as holdout=0.05.')
