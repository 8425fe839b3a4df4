"""The tasks of a job that is spread over many machines.

``plan`` runs the reduce stages before the first map stage, and ``finish`` those after the last. Every stage between
them has tasks of its own, which call ``work``. The tasks share nothing but the store and the sources.
"""

import logging
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from feedmill.core.digests import digest
from feedmill.core.settings import INPUT, JobSettings
from feedmill.core.shards import Shard
from feedmill.core.workers import Workers
from feedmill.errors import CheckError, ConflictError, DamagedError, DataError, InputChangedError
from feedmill.runtime.identity import source_digest
from feedmill.runtime.plan_folder import (
    START_AGAIN,
    Checkpoint,
    PlanFolder,
    PlanRecord,
    ShardOutput,
    ShardRecord,
    StoredFiles,
)
from feedmill.runtime.runner import PLAN, Runner, run_job
from feedmill.runtime.stages import Map, Stage
from feedmill.runtime.starting_point import StartingPoint
from feedmill.sources.splits import split_files
from feedmill.store.artifact import Artifact
from feedmill.store.draft import EXCHANGE
from feedmill.store.formats import VOCABULARY_KIND, FileRecord, new_version, time_of
from feedmill.store.remote import FileSystems, default_file_system
from feedmill.store.vocabulary import VocabularyConflictError

log = logging.getLogger(__name__)

#: No process lives between the tasks to renew a lease, so the plan reserves the input artifacts for this long.
_RESERVED_SECONDS = 2 * 24 * 3600


class Schedule(NamedTuple):
    """What ``plan`` returns."""

    plan_id: str
    #: The stages that ``work`` must be called for, in order, each with its count of tasks.
    tasks: dict[str, int]


def plan(settings: JobSettings, shards: int, file_systems: FileSystems = default_file_system) -> Schedule:
    """Resolve and check the inputs, fix what they are, and decide which tasks the job needs."""
    with Runner.open(settings, file_systems, is_sharded=True, publishes=False) as runner:
        plan_id = new_version()
        folder = PlanFolder(runner.history, plan_id)
        runner.start = StartingPoint.now(runner.history)
        runner.plan()
        tasks = {}
        if runner.reusable() is None:
            tasks = runner.workers.supervise(partial(_run_opening_stages, runner, shards))
        checkpoint = runner.workers.supervise(partial(_checkpoint, runner, StoredFiles()))
        record = PlanRecord(_agreement(runner), runner.inputs.snapshot(), runner.start, tasks, checkpoint)
        _commit_task(runner, partial(folder.write_plan, record))
        _for_each_input(runner, lambda artifact: artifact.reserve(plan_id, _RESERVED_SECONDS))
        return Schedule(plan_id, {name: len(stage_shards) for name, stage_shards in tasks.items()})


def work(
    settings: JobSettings, plan_id: str, stage: str, position: int, file_systems: FileSystems = default_file_system
) -> int:
    """Run one task of a stage, unless an earlier try has. Returns how many tasks the next stage has."""
    with Runner.open(settings, file_systems, is_sharded=True, publishes=False) as runner:
        folder = PlanFolder(runner.history, plan_id)
        planned = folder.read_plan()
        if position >= len(planned.tasks.get(stage, [])):
            raise DataError(f"The plan for {runner.history} has no task {position} of {stage}. {START_AGAIN}")
        if folder.has_task(stage, position):
            log.info("An earlier try has already done this task's work.")
        else:
            with _needing_a_new_plan():
                record = runner.workers.supervise(partial(_run_task, runner, folder, planned, stage, position))
            _commit_task(runner, partial(folder.write_task, stage, position, record))
        names = list(planned.tasks)
        following = names[names.index(stage) + 1 :]
        return len(planned.tasks[following[0]]) if following else 0


def finish(settings: JobSettings, plan_id: str, file_systems: FileSystems = default_file_system) -> Artifact:
    """Run the closing stages, publish the shards' output as one artifact, and remove what the tasks have left."""
    with Runner.open(settings, file_systems, is_sharded=True) as runner:
        if earlier := runner.published_by_earlier_try():
            return runner.follow_up_earlier_try(earlier)
        folder = PlanFolder(runner.history, plan_id)
        planned = folder.read_plan()
        with _needing_a_new_plan():
            files = runner.workers.supervise(partial(_resume, runner, folder, planned, list(planned.tasks)))
        try:
            with _needing_a_new_plan():
                artifact = _publish(runner, planned, files, time_of(plan_id)) if planned.tasks else _reuse(runner)
        except CheckError:
            _clear_away(runner, folder, files)
            raise
        except VocabularyConflictError as conflict:
            log.warning("%s This task does the whole job again.", conflict)
            artifact = run_job(settings, file_systems, has_passed_checks=True)
            _clear_away(runner, folder, files)
            return artifact
        try:
            return runner.follow_up(artifact)  # It may read exchange files. A retry plans again for them.
        finally:
            _clear_away(runner, folder, files)


def _clear_away(runner: Runner, folder: PlanFolder, files: StoredFiles) -> None:
    """Remove what the tasks have left, and let a prune have the inputs."""
    folder.remove(files.drafts)
    _for_each_input(runner, lambda artifact: artifact.end_reservation(folder.plan_id))


def _for_each_input(runner: Runner, action: Callable[[Artifact], None]) -> None:
    """Call a function on each input artifact. Vocabularies are left out, as their versions change with the stages."""
    artifacts = [artifact for artifact in runner.inputs.artifacts if artifact.kind != VOCABULARY_KIND]
    for _ in runner.workers.map_io(action, artifacts):
        pass


def _agreement(runner: Runner) -> str:
    """Return the digest of what must be equal in every task, each of which renders the templates by itself."""
    identity = runner.identity
    return digest([source_digest(), identity.method, identity.settings, runner.settings.marked_values(INPUT)])


def _run_opening_stages(runner: Runner, most_shards: int) -> dict[str, list[Shard]]:
    """Run the stages before the first map stage, and return the shards of each stage from there to the last one."""
    map_places = [place for place, stage in enumerate(runner.stages) if isinstance(stage, Map)]
    for stage in runner.stages[: map_places[0]]:
        runner.run_whole(stage)
    tasks = {}
    for stage in runner.stages[map_places[0] : map_places[-1] + 1]:
        if stage.name not in runner.settings.sharded_stages:
            raise TypeError(f"The stage {stage.name} is not among {type(runner.settings).__name__}.sharded_stages.")
        tasks[stage.name] = runner.shards_of(stage, most_shards) if isinstance(stage, Map) else [Shard()]
    return tasks


def _run_task(
    runner: Runner, folder: PlanFolder, planned: PlanRecord, name: str, position: int
) -> ShardRecord | Checkpoint:
    """Run one shard of a map stage, or a reduce stage, and return its record."""
    names = list(planned.tasks)
    earlier_files = _resume(runner, folder, planned, names[: names.index(name)])
    stage = _stage_named(runner, name)
    if not isinstance(stage, Map):
        runner.run_whole(stage)
        return _checkpoint(runner, earlier_files)
    shard = planned.tasks[name][position]
    rows = runner.run_shard(stage, shard, position)
    # Each shard checks only what it has read. The task that publishes checks everything.
    runner.inputs.check_unchanged([split.file for split in split_files(stage.files, shard)])
    return ShardRecord(_seal(runner), rows)


def _resume(runner: Runner, folder: PlanFolder, planned: PlanRecord, done: list[str]) -> StoredFiles:
    """Bring a new task's runner to the end of the stages that are done, and return all their files.

    Map and reduce stages alternate among the tasks. So this reads the checkpoint of the last reduce stage and, only
    if a map stage came after it, the records of that stage's shards.
    """
    if _agreement(runner) != planned.agreement:
        raise DataError(
            f"The inputs, the settings or feedmill itself differ from the plan's. Nothing was published. {START_AGAIN}"
        )
    reduces = [name for name in done if runner.settings.sharded_stages[name] != "map"]
    checkpoint = folder.read_checkpoint(reduces[-1]) if reduces else planned.checkpoint
    last_map = done[-1] if done and done[-1] not in reduces else None
    shard_records = []
    if last_map:
        positions = range(len(planned.tasks[last_map]))
        shard_records = list(runner.workers.map_io(partial(folder.read_shard, last_map), positions))
    files = checkpoint.files
    for record in shard_records:
        files.add(record.files)

    runner.start = planned.start
    runner.inputs.restore(planned.inputs, runner.settings.marked_values(INPUT), checkpoint.vocabularies)
    runner.exchange.add_earlier(files.exchange)
    runner.row_totals.counts = checkpoint.rows
    (job_plan,) = runner.results.of_stage(PLAN, runner.job_class.plan)
    runner.construct_job(job_plan)
    if last_map:
        runner.end_stage(_stage_named(runner, last_map), [record.rows for record in shard_records])
    return files


def _stage_named(runner: Runner, name: str) -> Stage:
    return next(stage for stage in runner.stages if stage.name == name)


def _seal(runner: Runner) -> StoredFiles:
    """Store the files that this task has written."""
    runner.exchange.release()
    draft = runner.draft
    sealed = draft.seal(runner.workers)
    files = StoredFiles(exchange=runner.exchange.written, drafts=[draft.version])
    if _output_files(sealed):
        files.outputs.append(ShardOutput(draft.version, draft.needs, runner.part_names.suffixes))
    return files


def _checkpoint(runner: Runner, earlier_files: StoredFiles) -> Checkpoint:
    """Store this task's files, and return all that the job has done so far."""
    earlier_files.add(_seal(runner))
    return Checkpoint(earlier_files, runner.row_totals.counts, runner.inputs.vocabulary_versions())


def _commit_task(runner: Runner, write_record: Callable[[], bool]) -> None:
    """Write a task's record, and keep its draft unless another try has won."""
    runner.draft.kept = True  # The record may land although the write seems to fail.
    runner.draft.kept = write_record()


def _output_files(sealed: Artifact) -> list[FileRecord]:
    return [file for file in sealed.manifest.files if not file.path.startswith(f"{EXCHANGE}/")]


def _reuse(runner: Runner) -> Artifact:
    runner.workers.supervise(runner.check_inputs)
    artifact = runner.reusable()
    if artifact is None:
        raise DataError(
            f"{runner.history} needed no work when it was planned, but has changed. "
            f"Nothing was published. {START_AGAIN}"
        )
    return runner.reuse(artifact)


def _publish(runner: Runner, planned: PlanRecord, files: StoredFiles, started: float) -> Artifact:
    runner.workers.supervise(partial(_gather, runner, files.outputs))
    last_task = _stage_named(runner, list(planned.tasks)[-1])
    closing_stages = runner.stages[runner.stages.index(last_task) + 1 :]
    return runner.finish(closing_stages, started)


def _gather(runner: Runner, outputs: list[ShardOutput]) -> None:
    """Give the draft the shards' files, by link or by a copy on the server, with their parts numbered through."""

    def load(output: ShardOutput) -> Artifact:
        return runner.history.load(output.draft)

    adoptions = []
    for output, sealed in zip(outputs, runner.workers.map_io(load, outputs), strict=True):
        _check_shard_output(sealed, runner.workers)
        new_names = {
            name: runner.part_names.next(suffix, posixpath.dirname(name)) for name, suffix in output.parts.items()
        }
        for file in _output_files(sealed):
            new_name = new_names.get(file.path, file.path)
            adoptions.append(partial(runner.draft.adopt, output.draft, file, new_name, output.needs))
    for _ in runner.workers.map_with_progress("Gathering", lambda adopt: adopt(), adoptions, "files"):
        pass


def _check_shard_output(sealed: Artifact, workers: Workers) -> None:
    """Raise DamagedError if a shard's files have visibly changed. Reading them all would undo what shards gain."""
    if not sealed.storage.is_local:
        sealed.verify(workers)  # It compares ETags, which a copy does not keep.
        return
    # A link keeps the shard's checksum, by which whoever reads the artifact finds any other damage.
    stored = sealed.storage.files(sealed.key)
    for file in _output_files(sealed):
        found = stored.get(sealed.key_of(file.path))
        if not file.at_origin and (found is None or found.size != file.size):
            raise DamagedError(f"{sealed.uri}/{file.path}, which a shard wrote, has changed. {START_AGAIN}")


@contextmanager
def _needing_a_new_plan() -> Iterator[None]:
    """Make an error final if trying one task again cannot mend it."""
    try:
        yield
    except VocabularyConflictError:
        raise
    except (InputChangedError, ConflictError) as error:
        cause = str(error).removesuffix(" Nothing was published.")
        raise DataError(f"{cause} Nothing was published. {START_AGAIN}") from None
