"""Encoding by a spec."""

from typing import TYPE_CHECKING

import msgspec

from feedmill.errors import SettingsError
from feedmill.runtime.job import Context, Run
from feedmill.slots.encoder import Encoder
from feedmill.slots.output import Encoded, Written, write_parts
from feedmill.slots.reading import read_tables
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec import load_spec
from feedmill.slots.tally import pack
from feedmill.sources.files import InputFile

if TYPE_CHECKING:
    from feedmill.slots.fitting import Fitting


class BySpec:
    def __init__(self, settings: SlotSettings, context: Context) -> None:
        self._settings, self._spec = settings, load_spec(settings.spec, context.inputs)
        if self._spec.columns and settings.instance_id not in (None, *self._spec.columns):
            raise SettingsError(f"instance_id is {settings.instance_id!r}, which is not among the spec's columns.")
        self._encoder = Encoder(self._spec, settings.instance_id, context)
        self._encoder.check_fills()
        self._fitting: Fitting | None = None
        if any(it.transforms.vocabulary or it.transforms.standardise for it in self._encoder.features):
            from feedmill.slots import fitting

            self._fitting = fitting.Fitting(self._spec, self._encoder, settings, context)

    def encode(self, run: Run, files: list[InputFile]) -> Encoded:
        slots = self._spec.slots
        fitted = self._fitting.fit(run, files) if self._fitting else {}
        return Encoded(
            run.across_shards("encode", lambda shard: self._encode_share(shard, files), Written),
            lambda _: [slot.shape() for slot in slots],
            self._settings.instance_id is not None,
            {"spec": msgspec.to_builtins(slots), **fitted},
            {"vocabulary_values": self._fitting.vocabulary_values()} if self._fitting else {},
            [str(slot.name) for slot in slots if any(feature.vocabulary for feature in slot.outputs())],
        )

    def _encode_share(self, run: Run, files: list[InputFile]) -> Written:
        if self._fitting:
            self._fitting.load_vocabularies(run)
        batches = read_tables(run, "Encoding", files, self._spec, self._encoder.wanted, self._encoder.encode)
        return Written(*write_parts(run, batches, self._settings), pack(self._encoder.take_tally()))
