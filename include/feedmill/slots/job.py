"""The job behind ``encode_slots``. It hands over to the stages of a spec, or to those of a generator."""

from feedmill.runtime.context import Context
from feedmill.runtime.job import Job
from feedmill.runtime.stages import Stage
from feedmill.runtime.training_set.meaning import MULTISLOT_KIND
from feedmill.slots.settings import SlotSettings
from feedmill.slots.spec_stages import SpecPlan, SpecStages, plan_spec

#: A block of 1 MB, the offsets of its cells and items, their values, and the lines of the blocks in flight.
_SPEC_THREAD_BYTES = 20 << 20
#: Mostly a Python subprocess. What the user's code holds comes on top.
_GENERATOR_THREAD_BYTES = 32 << 20


class SlotJob(Job[SlotSettings, SpecPlan | None]):
    """Encodes rows as slots. Its plan is None for a generator."""

    kind = MULTISLOT_KIND
    version = 4
    #: Arrow's text for floats and dates is hashed, and numpy's order of adding decides a mean's last bits.
    libraries = ("numpy", "pyarrow")
    #: The source is among them so that a wrong spec is refused before the data is looked for.
    own_inputs = ("spec", "source")

    @classmethod
    def thread_bytes(cls, settings: SlotSettings) -> int:
        return _SPEC_THREAD_BYTES if settings.generator is None else _GENERATOR_THREAD_BYTES

    @classmethod
    def plan(cls, settings: SlotSettings, context: Context) -> SpecPlan | None:
        plan = plan_spec(settings, context) if settings.generator is None else None
        context.inputs.add_source("source", settings.source)
        return plan

    def stages(self) -> list[Stage]:
        if self.planned is not None:
            return SpecStages(self.settings, self.context, self.planned).stages()
        from feedmill.slots.generator.stages import GeneratorStages  # A spec needs no subprocesses.

        return GeneratorStages(self.settings, self.context).stages()
