import tempfile
from functools import partial
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa

from feedmill.errors import DamagedError, DataError, MissingError, NotCurrentError, SettingsError
from feedmill.params.database import assemble, write_sst
from feedmill.params.index import MAX_FILES, MAX_ROWS, empty_index, insert
from feedmill.params.ordering import Ordering, order_rows
from feedmill.params.settings import ParamSettings
from feedmill.params.table import KIND, Layer, Layout, Table, layout_of
from feedmill.params.vectors import VectorReader
from feedmill.runtime.arrays import Array, spans
from feedmill.runtime.job import Job, Run, Summary
from feedmill.runtime.rejects import quote
from feedmill.sources.ids import as_text
from feedmill.store.history import History

_FILE_BYTES = 32 << 20
# A row's key, its slot, its place in the order and its share of the index, with room to sort them.
_BYTES_PER_ROW = 64


class ParamJob(Job[ParamSettings]):
    kind = KIND

    #: The base that a delta first met. After losing a race it is built again, but only on that base.
    _base: str | None = None

    def build(self, run: Run) -> Summary:
        history = run.store.history(run.name, run.partition)
        below = self._table_below(run, history) if self.settings.mode == "delta" else None
        with tempfile.TemporaryFile(dir=run.draft.path) as scratch_file:
            ordering, vectors = self._read(run, below, scratch_file)
            if below is None:
                self._check_replacement(history, ordering, vectors.shape[1])
            index_name = f"_index-{len(below.layout.layers) if below else 0}.npy"
            files, existing = _write_layer(run, ordering, vectors, index_name, below)
            data, offsets = ordering.keys_of(ordering.rows[:1])
            probe = data[: offsets[1]].tobytes(), vectors[ordering.rows[0]].tobytes()
        layers = _assemble(run, below, files, index_name, probe)
        layout = Layout(ordering.kind, vectors.shape[1], below.layout.base if below else run.draft.version, layers)
        added = len(ordering.rows) - existing
        stats = {
            "keys": added + (below.artifact.stats["keys"] if below else 0),
            "added_keys": added,
            "updated_keys": existing,
            "repeated_keys": len(ordering.repeated),
            "dim": layout.dim,
            "deltas": len(layers) - 1,
        }
        return Summary(stats, msgspec.to_builtins(layout))

    def _table_below(self, run: Run, history: History) -> Table:
        run.draft.upon = state = history.state()
        if state.current is None:
            raise MissingError(f'{run.name} has no base to apply a delta to. Load one with mode="base".')
        table = Table(history.load(state.current).verify(run.workers))
        self._base = self._base or table.layout.base
        if self._base != table.layout.base:
            raise NotCurrentError(f"The base of {run.name} was replaced while this delta ran, so it was not applied.")
        for setting in ("dim", "key_kind"):
            if getattr(self.settings, setting) not in (None, has := getattr(table.layout, setting)):
                raise SettingsError(f"A delta cannot change {setting}, which is {has} in {table.artifact}.")
        return table

    def _read(self, run: Run, below: Table | None, scratch_file: IO[bytes]) -> tuple[Ordering, Array]:
        """Return the order of the rows, and their vectors. Those lie in a file, so only the keys need memory."""
        stated = below.layout if below else self.settings
        keys, slots, size, dim = [], [], 0, 0
        for batch in VectorReader(run, self.settings, stated.dim, stated.key_kind).read(self.source.files):
            keys.append(batch.keys)
            slots.append(batch.slots)
            scratch_file.write(batch.values.reshape(-1).data)
            size, dim = size + _BYTES_PER_ROW * len(batch.keys) + 2 * batch.keys.nbytes, batch.values.shape[1]
            run.require_memory(size, "Sorting the keys read so far")
        run.rejects.check()
        if run.rejects.rows > MAX_ROWS:
            raise DataError(f"The input has {run.rejects.rows:,} rows, and the limit is {MAX_ROWS:,}.")
        all_slots = np.concatenate(slots)
        ordering = order_rows(keys, all_slots, stated.key_kind)
        if ordering.kind == "text" and all_slots.any():
            raise DataError("The input has slots, but its keys are text. Only feasigns have slots.")
        if len(ordering.repeated) and all(origin.artifact for origin in self.source.origins):
            key = pa.chunked_array([as_text(batch) for batch in keys])[int(ordering.repeated[0])].as_py()
            raise DataError(f"The source artifact has the key {quote(key)} more than once.")
        scratch_file.flush()
        return ordering, np.asarray(np.memmap(scratch_file, np.float32, "r")).reshape(-1, dim)

    def _check_replacement(self, history: History, ordering: Ordering, dim: int) -> None:
        """Refuse a base that would break the served table's readers, unless the settings say that it is meant."""
        try:
            served = history.load()
        except (MissingError, DamagedError):
            return  # Nothing is served that a reader could open, so any table is better.
        layout, before, after = layout_of(served), served.stats["keys"], len(ordering.rows)
        if self.settings.dim is None and dim != layout.dim:
            problem = f"vectors of {dim} values in place of {layout.dim}. If that is meant, set dim={dim}"
        elif self.settings.key_kind is None and ordering.kind != layout.key_kind:
            problem = f"keys of another kind, {ordering.kind}. If that is meant, set key_kind={ordering.kind!r}"
        elif before - after > self.settings.max_shrink * before:
            problem = f"{after:,} keys in place of {before:,}. If that is meant, raise max_shrink"
        else:
            return
        raise DataError(f"{served} keeps serving, as the input has {problem}.")


def _write_layer(
    run: Run, ordering: Ordering, vectors: Array, index_name: str, below: Table | None
) -> tuple[list[Path], int]:
    """Write the rows' SST files and their index. Returns the files, and how many keys the table below has too."""
    count = len(ordering.rows)
    pieces = spans(count, max(_FILE_BYTES // (vectors[0].nbytes + 32), count // MAX_FILES + 1))
    files = [run.draft.path / f"new-{number}.sst" for number in range(len(pieces))]

    def write(number: int) -> tuple[Array, Array, int]:
        rows = ordering.rows[pieces[number].start : pieces[number].stop]
        keys = ordering.keys_of(rows)
        existing = int(below.get(keys)[1].sum()) if below else 0
        return *write_sst(files[number], keys, vectors, rows), existing

    index, existing = empty_index(count), 0
    written = run.workers.stage("Writing the table", write, range(len(files)), "files")
    for number, (hashes, offsets, existing_in_file) in enumerate(written):
        insert(index, number, hashes, offsets)
        existing += existing_in_file
    np.save(run.draft.path / index_name, index)
    return files, existing


def _assemble(
    run: Run, below: Table | None, files: list[Path], index_name: str, probe: tuple[bytes, bytes]
) -> list[Layer]:
    """Make the version's RocksDB from links to the earlier layers and the new files."""
    indexes, layers = [index_name], [files]
    if below:
        earlier, inherit = below.layout.layers, partial(run.draft.inherit, below.artifact)
        indexes[:0] = [inherit(layer.index).name for layer in earlier]
        layers[:0] = [[inherit(name) for name in layer.files] for layer in earlier]
    return list(map(Layer, indexes, assemble(run.draft.path / "db", layers, probe)))
