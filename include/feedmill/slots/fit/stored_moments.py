"""Keeps means and standard deviations from run to run, in the artifact ``<name>.moments``."""

import logging

import pyarrow as pa

from feedmill.core.workers import Workers
from feedmill.errors import DataError
from feedmill.slots.fit.moments import ColumnSums, MomentsByKey, is_rounding_noise
from feedmill.store.vocabulary import StoredVocabulary

log = logging.getLogger(__name__)

#: ``value`` is the column's key. The artifact only grows, so a later row for a key replaces an earlier one.
_SCHEMA = pa.schema({"value": pa.string(), "mean": pa.float64(), "std": pa.float64()})


def read_moments(stored: StoredVocabulary) -> MomentsByKey:
    """Return the stored moments that can be used.

    Release 0.1.0 stored those of constant columns too. They are skipped, so that such a column is fitted again.
    """
    return {key: moments for key, moments in _read_all(stored).items() if not is_rounding_noise(*moments)}


def _read_all(stored: StoredVocabulary) -> MomentsByKey:
    rows = stored.rows().to_pylist() if len(stored) else []
    return {row["value"]: (row["mean"], row["std"]) for row in rows}


def fit_moments(stored: StoredVocabulary, sums: dict[str, ColumnSums], workers: Workers, refit: bool) -> MomentsByKey:
    """Return the moments of each column that was summed: the stored ones if there are any, and otherwise its own.

    The new ones are proposed for keeping, apart from those of columns that do not vary.

    :param refit: Forget all stored moments first.
    """

    def rows_to_add() -> pa.Table:
        new = _new_moments(stored, sums)
        rows = [{"value": key, "mean": mean, "std": deviation} for key, (mean, deviation) in new.items() if deviation]
        return pa.Table.from_pylist(rows, _SCHEMA)

    forgets_moments = refit and len(stored) > 0
    if refit:
        stored.pin(None)
    if forgets_moments or len(rows_to_add()):
        stored.grow(rows_to_add, workers, refit)

    moments = read_moments(stored) | _new_moments(stored, sums)
    constant = [key for key in sums if moments[key][1] == 0]
    if constant:
        log.warning(
            "These standardised columns have only one value, so they give 0. No mean is kept until they vary, "
            "and this output cannot be mixed with what is encoded from then on: %s",
            ", ".join(constant),
        )
    return {key: moments[key] for key in sums}


def warn_of_unusable_moments(stored: StoredVocabulary, keys: list[str]) -> None:
    """Warn if any of these columns has stored moments that ``read_moments`` skips."""
    skipped = _read_all(stored).keys() - read_moments(stored).keys()
    for key in keys:
        if key in skipped:
            log.warning(
                "The stored deviation for %s was fitted on one value, and is no longer used. "
                "Any other value that it scaled is wrong: encode those inputs again.",
                key,
            )


def _new_moments(stored: StoredVocabulary, sums: dict[str, ColumnSums]) -> MomentsByKey:
    """Return the moments of the summed columns that have none stored."""
    known = read_moments(stored)
    new = {}
    for key, column_sums in sums.items():
        if key in known:
            continue
        if column_sums.count == 0:
            raise DataError(f"The input has no number to fit a mean on, for {key}.")
        new[key] = column_sums.moments()
    return new
