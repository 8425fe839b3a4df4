"""The operators that change which version of a name is current."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowSkipException
from msgspec import Struct

from feedmill.core.settings import checked
from feedmill.errors import MissingError, SettingsError
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.hooks.task import in_tasks_test
from feedmill_airflow.operators.base import StoreOperator, unrendered

if TYPE_CHECKING:
    from feedmill.store.artifact import Artifact


class _Options(Struct):
    force: bool = False
    end_hold: bool | None = None
    past_base: bool = False


class _MoveOperator(StoreOperator):
    """Changes which of a name's stored versions is current."""

    template_fields: Sequence[str] = ("artifact", *StoreOperator.template_fields)
    # Unlike a job's input, a version that is not there is not on its way.
    final_errors = (*StoreOperator.final_errors, MissingError)

    def __init__(
        self, *, artifact: Any, store_conn_id: str = ArtifactStoreHook.default_conn_name, **kwargs: Any
    ) -> None:
        super().__init__(store_conn_id=store_conn_id, **kwargs)
        self.artifact = artifact

    def execute(self, context: Any) -> Any:
        if in_tasks_test():
            raise AirflowSkipException("airflow tasks test never changes which version is current.")
        return super().execute(context)

    def _options(self, *names: str) -> _Options:
        values = {name: unrendered(getattr(self, name)) for name in names}
        return checked(values, _Options, self.task_id)

    def _address(self) -> str:
        match self.artifact:
            case str(address):
                return address.strip()
            case {"name": str(name), "version": str(version), "partition": partition}:
                return f"{name}/{partition}@{version}"
            case {"name": str(name), "version": str(version)}:
                return f"{name}@{version}"
        raise SettingsError(f"artifact is one reference, or NAME[/PARTITION][@VERSION], not {self.artifact!r}.")


class PromoteOperator(_MoveOperator):
    """Makes a staged version current, or accepts one that was rejected.

    :param artifact: A reference, such as a staging task's output, or ``NAME[/PARTITION][@VERSION]``. Without a
        version, it is the newest one that is staged.
    :param force: Promote a table's base although that undoes deltas that have come since.
    :param end_hold: Whether to end a hold on the name. By default only the approval of a staged version leaves it.
    :param store_conn_id: The store's connection.
    """

    template_fields = ("force", "end_hold", *_MoveOperator.template_fields)
    ui_color = "#d9f0dd"

    def __init__(self, *, force: bool | str = False, end_hold: bool | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.force = force
        self.end_hold = end_hold

    def work(self, hook: ArtifactStoreHook) -> "Artifact":
        options = self._options("force", "end_hold")
        return hook.promote(self._address(), force=options.force, end_hold=options.end_hold)


class RollbackOperator(_MoveOperator):
    """Makes an earlier version current, and holds the name until it is promoted.

    :param artifact: A reference, or ``NAME[/PARTITION][@VERSION]``. Without a version, it is the one that was
        current before.
    :param past_base: Go back past a table's current base and all its deltas.
    :param store_conn_id: The store's connection.
    """

    template_fields = ("past_base", *_MoveOperator.template_fields)
    ui_color = "#f8dcd7"

    def __init__(self, *, past_base: bool | str = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.past_base = past_base

    def work(self, hook: ArtifactStoreHook) -> "Artifact":
        return hook.rollback(self._address(), past_base=self._options("past_base").past_base)


class RejectOperator(_MoveOperator):
    """Records that a person has refused a version, so that it is served only if someone names it again.

    :param artifact: A reference, such as a staging task's output, or ``NAME[/PARTITION][@VERSION]``. Without a
        version, it is the newest one that waits.
    :param reason: Why it was refused.
    :param store_conn_id: The store's connection.
    """

    template_fields = ("reason", *_MoveOperator.template_fields)
    ui_color = "#f8dcd7"

    def __init__(self, *, reason: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reason = reason

    def work(self, hook: ArtifactStoreHook) -> "Artifact":
        address = self._address()
        if isinstance(self.artifact, Mapping) and "not_current" not in self.artifact:
            raise AirflowSkipException(f"{address} was current already, so nothing waited. A rollback would undo it.")
        return hook.reject(address, reason=self.reason)
