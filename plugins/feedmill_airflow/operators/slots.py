"""The operator that encodes click logs."""

from typing import Any

from feedmill.slots.settings import SlotSettings
from feedmill_airflow.operators.base import JobOperator


class MultiSlotEncodeOperator(JobOperator):
    """Encodes click logs as Paddle's MultiSlot text or as Arrow, by a spec or by your own generator."""

    settings_class = SlotSettings
    ui_color = "#fde8c8"

    def __init__(
        self,
        *,
        spec: Any = None,
        generator: type | str | None = None,
        generator_args: dict[str, Any] | None = None,
        instance_id: str | None = None,
        format: str = "text",
        part_size: int | str = "128MB",
        gzip: bool | str = False,
        holdout: float | str = 0.0,
        holdout_by: str | None = None,
        fitted_as: str | None = None,
        freeze: bool | str = False,
        restart_vocabularies: bool | str = False,
        refit: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.generator = generator
        self.generator_args = generator_args
        self.instance_id = instance_id
        self.format = format
        self.part_size = part_size
        self.gzip = gzip
        self.holdout = holdout
        self.holdout_by = holdout_by
        self.fitted_as = fitted_as
        self.freeze = freeze
        self.restart_vocabularies = restart_vocabularies
        self.refit = refit
