from contextlib import closing, nullcontext
from typing import BinaryIO

from feedmill.runtime.job import Context, Job, Run, Summary
from feedmill.slots.by_generator import ByGenerator
from feedmill.slots.by_spec import BySpec
from feedmill.slots.proto import PROTO, describe_feed
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec import load_spec
from feedmill.store.parts import Parts

# Paddle gives each of its threads whole files, so a part holds the rows of only this much input.
_PART_INPUT_BYTES = 64 << 20


class SlotJob(Job[SlotSettings]):
    kind = "multislot"

    def __init__(self, settings: SlotSettings, context: Context) -> None:
        self._encoding: BySpec | ByGenerator
        if settings.generator is None:
            self._encoding = BySpec(load_spec(settings.spec, context.inputs))
        else:
            self._encoding = ByGenerator(settings.generator, settings.generator_args or {})
        super().__init__(settings, context)

    def build(self, run: Run) -> Summary:
        rows = 0
        with (
            closing(self._encoding.encode(run, self.source.files)) as blocks,
            Parts[BinaryIO](run.draft, "", _PART_INPUT_BYTES, nullcontext) as parts,
        ):
            for block in blocks:
                if block.rows:
                    parts.writer_for(block.input_bytes).write(block.lines.data)
                    rows += block.rows
        run.rejects.check()
        shapes = self._encoding.shapes()
        run.draft.write_side_file(PROTO, describe_feed(shapes).encode())
        details = {"slots": {"shapes": shapes, "spec": self._encoding.spec_slots}}
        return Summary({"rows_out": rows, "slots": len(shapes), "parts": parts.count}, details)
