"""The numbers of an album's labels, which come from vocabularies that only grow."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from feedmill.errors import MissingError
from feedmill.runtime.context import Context, Run
from feedmill.runtime.training_set.holdout import HoldoutRule, in_holdout
from feedmill.runtime.training_set.meaning import CLASSES, FIRST_HOLDOUT_CLASS
from feedmill.shuffle.settings import ShuffleSettings


@dataclass(frozen=True)
class AlbumClasses:
    """The vocabularies of one shuffle. Classes that are held out whole have their own, and leave training no gaps."""

    name: str
    holdout_name: str | None
    is_frozen: bool
    restarts: bool

    @classmethod
    def of(cls, settings: ShuffleSettings, context: Context, holdout: HoldoutRule) -> Self:
        owner = settings.classes_of or context.name
        holdout_name = None
        if holdout.fraction and holdout.by == "label":
            # A run that freezes another's classes changes nothing of that other's.
            holdout_name = f"{context.name if settings.freeze_classes else owner}.holdout_classes"
        return cls(f"{owner}.classes", holdout_name, settings.freeze_classes, settings.restart_classes)

    def add_inputs(self, context: Context) -> None:
        classes = context.inputs.add_vocabulary(self.name)
        if self.is_frozen and classes.artifact is None:
            raise MissingError(f"There is no {self.name} to freeze. Run once without freeze_classes.")
        if self.holdout_name:
            context.inputs.add_vocabulary(self.holdout_name)

    def extend(self, run: Run, training: Iterable[str], holdout: Iterable[str]) -> None:
        """Number the labels that are new."""
        labels = list(training)
        if self.holdout_name:
            run.inputs.vocabulary(self.holdout_name).extend(list(holdout), run.workers, restart=self.restarts)
        else:
            labels += holdout
        if not self.is_frozen:
            run.inputs.vocabulary(self.name).extend(labels, run.workers, restart=self.restarts)

    def numbers(self, run: Run, held_out: bool = False) -> Mapping[str, int]:
        """Return the number of each label in one split."""
        if held_out and self.holdout_name:
            numbers = run.inputs.vocabulary(self.holdout_name).numbers
            return {label: FIRST_HOLDOUT_CLASS + number for label, number in numbers.items()}
        return run.inputs.vocabulary(self.name).numbers

    def write_names(self, run: Run) -> None:
        """Write the labels in the order of their numbers."""
        for file_name, name in ((CLASSES, self.name), (in_holdout(CLASSES), self.holdout_name)):
            if name:
                with run.draft.create(file_name) as file:
                    file.write(json.dumps(list(run.inputs.vocabulary(name).numbers)).encode())

    def meaning(self, run: Run) -> dict[str, Any]:
        """Return the details that say what the numbers stand for."""
        names = {"classes": self.name, "holdout_classes": self.holdout_name}
        return {key: run.inputs.vocabulary(name).lineage for key, name in names.items() if name}
