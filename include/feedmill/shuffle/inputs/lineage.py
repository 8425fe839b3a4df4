"""What a shuffle takes over from the artifacts that it reads: their meaning, their holdout and their side files."""

from typing import Any

from feedmill.core.settings import PAIRS_NEED_LABELS
from feedmill.errors import DataError, SettingsError
from feedmill.runtime.training_set.holdout import HoldoutRule, held_out_groups, in_holdout
from feedmill.runtime.training_set.meaning import (
    ALBUM_KIND,
    CLASSES,
    MULTISLOT_KIND,
    RANKS_KIND,
    augmentation_of,
    largest_cardinalities,
    meaning_of,
)
from feedmill.shuffle.file_names import DATA_FEED_PROTO
from feedmill.shuffle.settings import ShuffleSettings
from feedmill.sources.origins import Origin
from feedmill.store.draft import Draft

# The kinds of artifact whose details say how their text is written and what it means.
_DESCRIBED_KINDS = (MULTISLOT_KIND, RANKS_KIND)


def is_album(origin: Origin) -> bool:
    return origin.artifact is not None and origin.artifact.kind == ALBUM_KIND


def text_details(origin: Origin) -> dict[str, Any]:
    """Return the details of a MultiSlot artifact or an earlier shuffle. Any other origin has none."""
    if origin.artifact is not None and origin.artifact.kind in _DESCRIBED_KINDS:
        return origin.artifact.details
    return {}


def meaning_of_origin(origin: Origin) -> dict[str, Any]:
    """Return the details that say what an origin's slots or class numbers stand for."""
    return meaning_of(text_details(origin))


def details_for_loaders(origins: list[Origin]) -> dict[str, Any]:
    """Return what a Loader needs to know of the sources, as far as they state it."""
    artifacts = [origin.artifact for origin in origins if origin.artifact]
    details = {"augmentation": augmentation_of(artifacts), "cardinalities": largest_cardinalities(artifacts)}
    return {key: value for key, value in details.items() if value}


def require_text(origins: list[Origin]) -> None:
    """Raise DataError if an origin is MultiSlot in Arrow."""
    for origin in origins:
        if text_details(origin) and any(file.name.endswith(".arrow") for file in origin.files):
            raise DataError(
                f"{_name_of(origin)} is in Arrow, and the shuffle takes text. A Loader reads it as it is, in a new "
                'order for each epoch. For ranks of text, encode with format="text".'
            )


def require_same_meaning(origins: list[Origin]) -> None:
    """Raise DataError if the origins' rows mean different things, and so cannot share a training set."""
    first, *others = origins
    for other in others:
        if is_album(other) != is_album(first) or meaning_of_origin(other) != meaning_of_origin(first):
            raise DataError(
                f"{_name_of(first)} and {_name_of(other)} cannot be mixed: "
                "their slots, or the numbers of their labels, do not mean the same."
            )


def holdout_details(origins: list[Origin], settings: ShuffleSettings) -> dict[str, Any] | None:
    """Describe the result's holdout: the one asked for, or else the first that a source has."""
    asked = HoldoutRule(settings.holdout, settings.holdout_by).details
    return asked or next(filter(None, map(own_holdout, origins)), None)


def own_holdout(origin: Origin) -> dict[str, Any] | None:
    """Describe the holdout of an album, a MultiSlot artifact or an earlier shuffle, if it has one."""
    details = origin.artifact.details if origin.artifact and is_album(origin) else text_details(origin)
    return details.get("holdout")


def own_pairs(origin: Origin) -> int:
    """Return how many verification pairs an album or an earlier shuffle has."""
    return origin.artifact.stats.get("holdout_pairs", 0) if origin.artifact and own_holdout(origin) else 0


def wanted_pairs(origins: list[Origin], settings: ShuffleSettings) -> int:
    """Return how many verification pairs to list: those asked for, or else as many as a source has."""
    holdout = holdout_details(origins, settings)
    if holdout and holdout["by"] == "label":
        return settings.holdout_pairs or max(map(own_pairs, origins))
    if settings.holdout_pairs:
        raise SettingsError(f"{PAIRS_NEED_LABELS}.")
    return 0


def keeps_splits(origins: list[Origin], settings: ShuffleSettings) -> bool:
    """Whether rows stay in the split where an earlier job put them, and are not divided afresh.

    Raises SettingsError if another holdout is asked of rows from an album or of a spec's holdout, or if a class or a
    user could be in both splits.
    """
    if not settings.holdout:
        _require_same_held_out_groups(origins)
        return True
    for origin in origins:
        if _has_holdout_of_raw_rows(origin):
            raise SettingsError(
                f"{_name_of(origin)} has the holdout {own_holdout(origin)} from encode_slots, which a shuffle keeps. "
                "Leave holdout out here, or change it there."
            )
    from_albums = [origin for origin in origins if "classes" in text_details(origin)]
    for origin in from_albums:
        if text_details(origin).get("holdout") != holdout_details(origins, settings):
            raise SettingsError(
                f"The rows of {_name_of(origin)} no longer say which record they are of, so another holdout could put "
                "a photo in both splits. Shuffle the album itself with this holdout."
            )
    return len(from_albums) > 0


def holdout_rule(origins: list[Origin], settings: ShuffleSettings) -> HoldoutRule:
    """Return the rule that holds out rows in this shuffle. It takes none if rows of text keep their splits.

    An album's own holdout came from the same rule, so applying that again keeps it.
    """
    holdout = holdout_details(origins, settings)
    if holdout and is_album(origins[0]):
        for origin in origins:
            if own_holdout(origin) not in (None, holdout):
                raise SettingsError(
                    f"{_name_of(origin)} has the holdout {own_holdout(origin)}, which a shuffle keeps, and cannot be "
                    f"given {holdout}. Set the holdout in one place, and the same for all albums."
                )
        return HoldoutRule(**holdout)
    fraction = 0.0 if keeps_splits(origins, settings) else settings.holdout
    return HoldoutRule(fraction, settings.holdout_by)


def copy_side_files(origins: list[Origin], draft: Draft) -> None:
    """Give the draft the sources' files that explain the rows."""
    artifacts = [origin.artifact for origin in origins if origin.artifact and text_details(origin)]
    for name in (DATA_FEED_PROTO, CLASSES, in_holdout(CLASSES)):
        contents = [artifact.read(name) for artifact in artifacts if artifact.has(name)]
        if not contents:
            continue
        longest = max(contents, key=len)  # A list of classes only grows, so the longest explains them all.
        if name == DATA_FEED_PROTO:
            draft.write_side_file(name, longest)
        else:
            with draft.create(name) as file:
                file.write(longest)


def _has_holdout_of_raw_rows(origin: Origin) -> bool:
    """Whether ``encode_slots`` has divided an origin's rows, by values that its lines no longer hold."""
    holdout = own_holdout(origin)
    if not holdout or origin.artifact is None:
        return False
    return origin.artifact.kind == MULTISLOT_KIND or holdout["by"] == "column"


def _require_same_held_out_groups(origins: list[Origin]) -> None:
    """Raise SettingsError if one origin holds out whole classes or users, and another may train on those."""
    for origin in origins:
        holdout = own_holdout(origin)
        groups = held_out_groups(holdout)
        if not holdout or not groups:
            continue
        for other in origins:
            if own_holdout(other) != holdout:
                where = " in encode_slots" if holdout["by"] == "column" else ""
                raise SettingsError(
                    f"{_name_of(origin)} holds out {groups} that {_name_of(other)} may train on. "
                    f'Set holdout={holdout["fraction"]} and holdout_by="{holdout.get("column", "label")}"{where} '
                    "to divide all rows alike."
                )


def _name_of(origin: Origin) -> str:
    return str(origin.artifact or origin.path)
