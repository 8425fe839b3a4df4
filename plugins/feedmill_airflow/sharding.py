"""One job as a group of tasks, for more workers than one."""

from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup, XComArg

from feedmill.errors import SettingsError
from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.hooks.task import in_tasks_test
from feedmill_airflow.operators.base import JobOperator

if TYPE_CHECKING:
    from feedmill.store.artifact import Artifact

# These say when the job starts, or what its end means, so only its first or its last task gets them.
_FOR_THE_FIRST = ("trigger_rule", "depends_on_past", "wait_for_downstream", "inlets")
_FOR_THE_LAST = ("outlets", "on_success_callback")


class _Plan(JobOperator):
    def __init__(self, *, shards: int | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shards = shards

    def work(self, hook: ArtifactStoreHook) -> Any:
        if not str(self.shards).isdecimal() or not int(self.shards):
            raise SettingsError(f"shards is a count of at least 1, not {self.shards!r}.")
        return hook.plan_shards(self._settings(hook), int(self.shards), self.source_connection())


class _Round(JobOperator):
    def __init__(self, *, round_name: str, shard: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.round_name = round_name
        self.shard = shard

    def work(self, hook: ArtifactStoreHook) -> Any:
        hook.run_shard(self._settings(hook), self.shard, self.round_name, self.source_connection())


class _Finish(JobOperator):
    def __init__(self, *, shards: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shards = shards

    def work(self, hook: ArtifactStoreHook) -> "Artifact":
        if in_tasks_test():
            self.log.info("airflow tasks test keeps no XCom, so this task does the whole job by itself.")
            return super().work(hook)
        return hook.finish_shards(self._settings(hook), self.shards, self.source_connection())


@cache
def _step(step: type[JobOperator], operator: type[JobOperator]) -> type[JobOperator]:
    """Return an operator that takes a job's settings and does one step of it."""
    fields = (*operator.template_fields, *(() if step is _Round else ("shards",)))
    return type(operator.__name__, (step, operator), {"template_fields": fields, "__module__": __name__})


class ShardedJob(TaskGroup):
    """What ``sharded`` returns. It chains like an operator."""

    @property
    def output(self) -> XComArg:
        """The reference of the one artifact."""
        return self.get_child_by_label("finish").output  # type: ignore[attr-defined]


def sharded(operator: type[JobOperator], *, task_id: str, shards: int | str, **settings: Any) -> ShardedJob:
    """Spread an operator's job over many workers. The rows are those that the single task would give.

    :param operator: The class of a shuffle, MultiSlot, walks or album operator.
    :param task_id: The group's id. It gives the artifact the default name that it would give the single task's.
    :param shards: How many tasks share each round of the work. It may be a template.
    :param settings: Whatever the operator takes.
    """
    if not (rounds := operator.settings_class.rounds):
        raise SettingsError(f"{operator.__name__} runs on one machine, and cannot be sharded.")
    first = {key: settings.pop(key) for key in _FOR_THE_FIRST if key in settings}
    last = {key: settings.pop(key) for key in _FOR_THE_LAST if key in settings}
    place = {to: settings.pop(key) for key, to in (("dag", "dag"), ("task_group", "parent_group")) if key in settings}
    group = ShardedJob(task_id, **place)
    with group:
        settings |= {"dag": group.dag, "task_group": group}
        defaults = {**group.dag.default_args, **(group.parent_group.default_args if group.parent_group else {})}
        settings["name"] = settings.get("name") or defaults.get("name") or f"{group.dag.dag_id}.{group.group_id}"
        plan = _step(_Plan, operator)(task_id="plan", shards=shards, **first, **settings)
        latest: Any = plan
        for name in rounds:
            work = _step(_Round, operator).partial(task_id=name, round_name=name, **settings)
            latest = latest >> work.expand(shard=plan.output)
        latest >> _step(_Finish, operator)(task_id="finish", shards=plan.output, **last, **settings)
    return group
