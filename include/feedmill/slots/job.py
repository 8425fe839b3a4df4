from contextlib import ExitStack, closing

from feedmill.runtime.job import Context, Job, Run, Summary
from feedmill.slots.by_generator import ByGenerator
from feedmill.slots.by_spec import BySpec
from feedmill.slots.proto import PROTO, describe_feed
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec import load_spec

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
        parts = rows = room = 0
        with closing(self._encoding.encode(run, self.source.files)) as blocks, ExitStack() as open_part:
            for block in blocks:
                if not block.rows:
                    continue
                if room <= 0:
                    open_part.close()
                    file = open_part.enter_context(run.draft.create(f"part-{parts:05d}"))
                    parts, room = parts + 1, _PART_INPUT_BYTES
                file.write(block.lines.data)
                rows, room = rows + block.rows, room - block.input_bytes
        run.rejects.check()
        shapes = self._encoding.shapes()
        run.draft.write_side_file(PROTO, describe_feed(shapes).encode())
        details = {"slots": {"shapes": shapes, "spec": self._encoding.spec_slots}}
        return Summary({"rows_out": rows, "slots": len(shapes), "parts": parts}, details)
