from typing import Any

from feedmill.slots.settings import SlotSettings
from feedmill_airflow.operators.base import JobOperator


class MultiSlotEncodeOperator(JobOperator):
    """Encodes click logs as Paddle's MultiSlot text, by a spec or by your own generator."""

    settings_class = SlotSettings
    ui_color = "#fde8c8"

    def __init__(
        self,
        *,
        spec: Any = None,
        generator: type | str | None = None,
        generator_args: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.generator = generator
        self.generator_args = generator_args
