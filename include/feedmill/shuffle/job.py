import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedmill.errors import DataError
from feedmill.runtime.arrays import Array, distinct
from feedmill.runtime.buckets import Buckets
from feedmill.runtime.draws import stream_key
from feedmill.runtime.job import Context, Job, Run, Summary
from feedmill.shuffle.order import RowBatch, put_in_order, scatter
from feedmill.shuffle.ranks import rank_sizes, write_ranks
from feedmill.shuffle.settings import FILE_LIST, ShuffleSettings
from feedmill.shuffle.text_rows import layout_of, listed_files, parse_rows
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Origin
from feedmill.sources.rows import read_rows

_PROTO = "data_feed.proto"
_BLOCK_BYTES = 8 << 20
_BUCKET_BYTES = 4 << 20
_MOST_BUCKET_BITS = 12
_USUAL_COMPRESSION = 4


def _meaning(origin: Origin) -> dict[str, Any]:
    """Return what an artifact says its rows mean. Rows of different meanings cannot share a training set."""
    if origin.artifact is None:
        return {}
    if origin.artifact.kind == "album":
        return {"album": True}
    return {key: value for key, value in origin.artifact.details.items() if key in ("slots", "classes")}


class ShuffleJob(Job[ShuffleSettings]):
    kind = "ranks"

    def __init__(self, settings: ShuffleSettings, context: Context) -> None:
        super().__init__(settings, context)
        first, *others = self.source.origins
        self._meaning = _meaning(first)
        if other := next((origin for origin in others if _meaning(origin) != self._meaning), None):
            raise DataError(
                f"{first.artifact or first.path} and {other.artifact or other.path} cannot be mixed: "
                "their slots, or the numbers of their labels, do not mean the same."
            )
        self._classes = context.inputs.numbering(f"{context.name}.classes") if "album" in self._meaning else None
        self._files = [
            (file, self._layout(origin)) for origin in self.source.origins for file in self._read(origin, context)
        ]
        self._whole_lines = any(layout == "lines" for _, layout in self._files)

    def _layout(self, origin: Origin) -> str:
        if origin.artifact and origin.artifact.kind in ("multislot", self.kind) and self.settings.layout != "lines":
            return origin.artifact.details.get("layout", "lines")
        return self.settings.layout

    def _read(self, origin: Origin, context: Context) -> list[InputFile]:
        if origin.artifact is None:
            return listed_files(origin, self.settings.file_list, context.inputs)
        padding = origin.artifact.details.get("padding", {})
        return [replace(file, size=file.size - padding.get(file.name, 0)) for file in origin.files]

    def build(self, run: Run) -> Summary:
        key = stream_key(self.settings.seed, "shuffle")
        size = sum(file.size * (_USUAL_COMPRESSION if file.codec else 1) for file, _ in self._files)
        bucket_bits = min(max((size // _BUCKET_BYTES).bit_length(), 1), _MOST_BUCKET_BITS)
        classes = [np.empty(0, np.uint64)]

        def numbered() -> Iterator[tuple[RowBatch, int]]:
            rows = unmerged = 0
            for batch, batch_classes in self._batches(run):
                classes.append(batch_classes)
                unmerged += len(batch_classes)
                if unmerged > 3 * len(classes[0]) + (1 << 20):
                    classes[:], unmerged = [distinct(np.concatenate(classes))], 0
                yield batch, rows
                rows += len(batch.body_starts)

        with Buckets(1 << bucket_bits, np.uint8, run.memory // 2, run.draft.path) as buckets:
            for records, offsets in run.workers.map(lambda it: scatter(it[0], key, it[1], bucket_bits), numbered()):
                buckets.add(records, offsets)
            run.rejects.check()
            rows = run.rejects.good
            sizes = rank_sizes(rows, self.settings.nranks, self.settings.remainder)
            pattern = "part-{:05d}" if self._whole_lines else "base64_rank_{}"
            named = {pattern.format(rank): size for rank, size in enumerate(sizes)}
            ordered = run.workers.stage(
                "Writing ranks", lambda b: put_in_order(buckets.take(b), key), range(1 << bucket_bits), "buckets"
            )
            padding = write_ranks(run.draft, named, ordered, self.settings.remainder == "pad")
        run.draft.write_side_file(FILE_LIST, "".join(f"{name}\n" for name in named).encode())
        stats = {
            "rows": rows,
            "rows_out": sum(sizes) + len(padding),
            "padded_rows": len(padding),
            "dropped_rows": rows - sum(sizes),
            "ranks": len(sizes),
            "rows_per_rank": max(sizes),
        }
        if len(labels := distinct(np.concatenate(classes))):
            stats |= {"classes": len(labels), "max_label": int(labels[-1])}
        details = {"layout": "lines" if self._whole_lines else "label_last", "padding": padding}
        return Summary(stats, details | self._carry_meaning(run))

    def _batches(self, run: Run) -> Iterator[tuple[RowBatch, Array]]:
        if self._classes is not None:
            from feedmill.shuffle.album_rows import album_rows  # Text alone does not need pyarrow loaded.

            return album_rows(run, self.source.origins, self._classes)
        layouts = [(file, layout_of(file, "lines" if self._whole_lines else layout)) for file, layout in self._files]
        block_bytes = min(_BLOCK_BYTES, max(1 << 16, run.memory // (32 * run.workers.threads)))
        return read_rows(run, "Reading rows", layouts, parse_rows, block_bytes)

    def _carry_meaning(self, run: Run) -> dict[str, Any]:
        """Write the side file that explains the rows, and return the details that go with it."""
        if self._classes is not None:
            run.draft.write_side_file("_classes.json", json.dumps(list(self._classes.numbers)).encode())
            return {"classes": f"{run.name}.classes"}
        artifacts = [origin.artifact for origin in self.source.origins if origin.artifact]
        for name in (_PROTO, "_classes.json"):
            # A table of classes only grows, so the longest explains them all.
            if copies := [(a.path / name).read_bytes() for a in artifacts if (a.path / name).exists()]:
                run.draft.write_side_file(name, max(copies, key=len))
        return self._meaning
