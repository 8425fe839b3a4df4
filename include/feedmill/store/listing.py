"""The rows of ``ls``. A page is the last rows before a given one, and is read from the end."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import dropwhile, islice
from typing import Any, TypeAlias

from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, DataError, MissingError
from feedmill.store.address import Address
from feedmill.store.catalog import order_of
from feedmill.store.history import History
from feedmill.store.status import PublishedVersion

Row: TypeAlias = dict[str, Any]

_HISTORIES_AT_ONCE = 64
#: Entries of format 1 do not say which versions are bases. That many of their manifests are read for a page.
_MAX_MANIFESTS_READ = 32


def list_states(histories: list[History], limit: int | None, before: Address | None) -> list[Row]:
    """Describe each history that holds a version. One that cannot be read has an ``error``."""
    if before is not None:
        histories = [history for history in histories if order_of(history) < order_of(before)]
    return _last_rows(histories, limit, lambda history, _: _state_rows(history))


def list_versions(histories: list[History], limit: int | None, before: Address | None) -> list[Row]:
    """Describe the versions that have not been pruned, the oldest first."""
    if before is not None:
        histories = [history for history in histories if order_of(history) <= order_of(before)]
    return _last_rows(histories, limit, partial(_version_rows, before))


def _last_rows(
    histories: list[History], limit: int | None, rows_of: Callable[[History, int | None], list[Row]]
) -> list[Row]:
    """Return the last rows of the histories, and read no more of them than may be needed."""
    rows: list[Row] = []
    unread = list(histories)
    with Workers() as workers:
        while unread and (limit is None or len(rows) < limit):
            missing = None if limit is None else limit - len(rows)
            at_once = min(missing or _HISTORIES_AT_ONCE, _HISTORIES_AT_ONCE)
            found = workers.map_io(partial(_rows_or_error, rows_of, missing), unread[-at_once:])
            rows[:0] = [row for rows_of_one in found for row in rows_of_one]
            del unread[-at_once:]
    return rows if limit is None else rows[-limit:]


def _rows_or_error(
    rows_of: Callable[[History, int | None], list[Row]], limit: int | None, history: History
) -> list[Row]:
    try:
        return rows_of(history, limit)
    except (DataError, PermissionError) as error:  # It is of a newer format, or another user's.
        return [_place_of(history) | {"error": str(error)}]


def _state_rows(history: History) -> list[Row]:
    length, state = history.head()
    if not history.has_versions(length):
        return []
    row = _place_of(history) | {"current": state.current, "held": state.held}
    try:
        history.raise_if_in_doubt(state)
    except DamagedError as damage:
        row |= {"current": None, "error": str(damage)}
    return [row]


def _version_rows(before: Address | None, history: History, limit: int | None) -> list[Row]:
    head = history.head()
    if not history.has_versions(head.length):
        return []
    newest_first = history.versions(head.length)
    if before is not None and order_of(history) == order_of(before):
        newest_first = _older_than(before.version, newest_first, history)
    page = list(islice((published for published in newest_first if not published.is_pruned), limit))
    bases = _bases_of(history, page)
    rows = []
    for published in reversed(page):
        row = _place_of(history) | {"version": published.version, "status": published.status}
        if published.status == "current" and head.state.in_doubt:
            row["status"] = "in_doubt"
        if base := bases.get(published.version):
            row["mode"] = "base" if base == published.version else "delta"
        if published.version in head.state.pins:
            row["pinned"] = True
        if published.reason is not None:
            row["reason"] = published.reason
        rows.append(row)
    return rows


def _older_than(
    version: str | None, newest_first: Iterator[PublishedVersion], history: History
) -> Iterator[PublishedVersion]:
    if version is None:
        return iter(())
    rest = dropwhile(lambda published: published.version != version, newest_first)
    if next(rest, None) is None:
        raise MissingError(f"Version {version} of {history} was never published.")
    return rest


def _bases_of(history: History, newest_first: list[PublishedVersion]) -> dict[str, str | None]:
    """Return the base of each version of a table."""
    bases = {published.version: published.entry.base for published in newest_first}
    unknown = [published.version for published in newest_first if published.entry.format == 1]
    if not unknown:
        return bases
    newest = history.load_if_whole(unknown[0])
    if newest is not None and newest.manifest.base is None:
        return bases  # It is no table.
    with Workers() as workers:
        for artifact in filter(None, workers.map_io(history.load_if_whole, unknown[:_MAX_MANIFESTS_READ])):
            bases[artifact.version] = artifact.manifest.base
    return bases


def _place_of(history: History) -> Row:
    return {"name": history.name, "partition": history.partition}
