"""Random histories of one name, against a plain model of the rules."""

import random
from dataclasses import dataclass, field

import pytest

import feedmill
from feedmill.core.workers import Workers
from feedmill.errors import DamagedError, DataError, MissingError, NotCurrentError, PrunedError, SettingsError
from feedmill.store.draft import Draft
from tests.store.support import statuses_in
from tests.support import flip_a_bit, publish_text, task_of


@dataclass
class LogModel:
    """What the store should hold. It goes forwards through time, where the store reads its log backwards."""

    #: Of every version, in the order of publishing.
    texts: dict = field(default_factory=dict)
    statuses: dict = field(default_factory=dict)
    current: str | None = None
    #: The versions in the order in which they became current, with repeats.
    served: list = field(default_factory=list)
    #: For each version, where in ``served`` those begin that a rollback to it undoes.
    undone_from: dict = field(default_factory=dict)
    held: bool = False
    #: What was published since the last move.
    recent: list = field(default_factory=list)
    latest_day: dict = field(default_factory=dict)
    pins: set = field(default_factory=set)
    pruned: set = field(default_factory=set)
    removed: set = field(default_factory=set)

    @property
    def stored(self):
        return [version for version in self.texts if version not in self.pruned | self.removed]

    def waiting(self, *statuses):
        found = [version for version in self.recent if self.statuses[version] in statuses and version in self.stored]
        return found[-1] if found else None

    def last_served(self):
        return list(dict.fromkeys(reversed(self.served)))

    def why_not_current(self, task, stage, rejected):
        if task and task.test:
            return "test"
        if rejected:
            return "rejected"
        if task and task.run_time.day < self.latest_day.get(task.dag_id, 0):
            return "superseded"
        if stage:
            return "staged"
        return "held" if self.held else None

    def add(self, version, text, reason):
        self.texts[version] = text
        self.statuses[version] = reason
        self.undone_from[version] = max(len(self.served) - 1, 0)
        self.recent.append(version)

    def serve(self, version):
        if version == self.current:
            return
        if self.statuses.get(self.current) == "current":
            self.statuses[self.current] = "past"
        self.current = version
        self.statuses[version] = "current"
        self.served.append(version)
        self.undone_from[version] = len(self.served)
        self.recent = []

    def roll_back(self, version):
        for undone in self.served[self.undone_from[version] :]:
            if self.statuses[undone] != "rejected":
                self.statuses[undone] = "rolled_back"
        self.serve(version)
        self.held = True
        self.recent = []


class RandomActions:
    """Each action does something to the store and to the model, and checks that they agree on its outcome."""

    def __init__(self, store, rng):
        self.store = store
        self.rng = rng
        self.model = LogModel()
        #: The tasks that can be retried, each with its version.
        self.tasks = []
        self.leases = {}

    def publish(self):
        rng = self.rng
        model = self.model
        task = task_of(rng.randint(1, 9), rng.choice("ab"), str(rng.random()), test=rng.random() < 0.15)
        task = rng.choice([task, task, None])
        stage = rng.random() < 0.25
        rejected = rng.random() < 0.15
        text = str(rng.random())
        reason = model.why_not_current(task, stage, rejected)
        assert self.store.history("name").would_become_current(task, stage) == (
            model.why_not_current(task, stage, False) is None
        )
        with Draft(feedmill.Store(self.store.url).history("name"), "files", task) as draft, Workers(1) as workers:
            (draft.path / "data").write_text(text)
            draft.seal(workers)
            if model.held and reason in ("held", "superseded"):
                with pytest.raises(NotCurrentError, match="held"):
                    draft.publish(stage, rejected)
            else:
                artifact = draft.publish(stage, rejected)
                assert artifact.not_current == reason
                assert ("not_current" in artifact.reference) == bool(reason)
                if task and not task.test:
                    self.tasks.append((task, artifact.version))
        model.add(draft.version, text, reason)
        if task and not task.test and not rejected:
            model.latest_day[task.dag_id] = max(task.run_time.day, model.latest_day.get(task.dag_id, 0))
        if reason is None:
            model.serve(draft.version)

    def retry(self):
        tasks = [(task, version) for task, version in self.tasks if version in self.model.stored]
        if tasks:
            task, version = self.rng.choice(tasks)
            again = task_of(task.run_time.day, task.dag_id, task.attempt, try_number=2)
            artifact = publish_text(feedmill.Store(self.store.url, again), "name", "other")
            assert artifact.version == version
            assert (artifact.not_current == "rejected") == (self.model.statuses[version] == "rejected")

    def fail(self):
        with pytest.raises(ZeroDivisionError), self.store.publish("name") as draft:
            (draft.path / "data").write_text(str(1 / 0))

    def roll_back(self):
        model = self.model
        good = [version for version in model.last_served() if model.statuses[version] == "past"]
        target = next((version for version in good if version not in model.removed), None)
        if target is None or target in model.pruned:
            with pytest.raises(MissingError if target is None else PrunedError):
                self.store.rollback("name")
            return
        model.roll_back(target)
        assert self.store.rollback("name").version == target

    def promote(self):
        model = self.model
        staged = model.waiting("staged")
        if not staged and not model.held:
            with pytest.raises(MissingError):
                self.store.promote("name")
            return
        model.serve(staged or model.current)
        model.held = False
        assert self.store.promote("name").version == model.current

    def reject(self):
        version = self.model.waiting("staged", "held")
        if version is None:
            with pytest.raises(MissingError):
                self.store.reject("name")
            return
        self.model.statuses[version] = "rejected"
        assert self.store.reject("name").version == version

    def choose_a_version(self):
        """Do something to one stored version."""
        if self.model.stored:
            actions = [self._roll_back_to, self._promote, self._reject, self._toggle_pin, self._toggle_lease]
            self.rng.choice([*actions, self._remove])(self.rng.choice(self.model.stored))

    def prune(self):
        model = self.model
        if not model.texts:
            return
        keep = self.rng.randint(2, 6)
        last_served = [version for version in model.last_served() if version in model.stored]
        expired = set(model.stored) - set(last_served[:keep]) - model.pins - self.leases.keys()
        assert {gone["version"] for gone in self.store.prune(keep=keep, days=0)["removed"]} == expired
        model.pruned |= expired

    def damage_and_mend(self):
        if self.model.current:
            path = self.store.show("name").path / self.rng.choice(["data", "_manifest.json"])
            position = self.rng.randrange(path.stat().st_size - 1)
            flip_a_bit(path, position)
            with pytest.raises((DamagedError, DataError)):
                self.store.verify("name")
            flip_a_bit(path, position)

    def _roll_back_to(self, version):
        self.store.rollback(f"name@{version}")
        self.model.roll_back(version)

    def _promote(self, version):
        self.model.held = self.model.held and self.model.statuses[version] == "staged"
        self.model.serve(version)
        assert self.store.promote("name", version).held == self.model.held

    def _reject(self, version):
        if version == self.model.current:
            with pytest.raises(SettingsError, match="is current"):
                self.store.reject("name", version)
            return
        self.store.reject("name", version)
        self.model.statuses[version] = "rejected"

    def _toggle_pin(self, version):
        change = self.store.unpin if version in self.model.pins else self.store.pin
        change("name", version)
        self.model.pins ^= {version}

    def _toggle_lease(self, version):
        if version in self.leases:
            self.leases.pop(version).release()
        else:
            self.leases[version] = self.store.show(f"name@{version}").lease()

    def _remove(self, version):
        if version in {self.model.current, *self.model.pins, *self.leases}:
            with pytest.raises(SettingsError):
                self.store.remove(f"name@{version}")
            return
        self.store.remove(f"name@{version}")
        self.model.removed.add(version)


@pytest.mark.parametrize("seed", range(12))
def test_the_store_follows_the_model(store, seed):
    rng = random.Random(seed)
    actions = RandomActions(store, rng)
    choices = [actions.publish] * 9 + [actions.promote] * 3 + [actions.choose_a_version] * 5
    choices += [actions.roll_back, actions.reject, actions.prune, actions.retry, actions.fail, actions.damage_and_mend]
    model = actions.model
    for _ in range(100):
        rng.choice(choices)()
        history = store.history("name")
        state = history.state()
        assert (state.current, state.held) == (model.current, model.held)
        if model.stored:
            assert list(statuses_in(store).items()) == [(version, model.statuses[version]) for version in model.stored]
        good = [version for version in reversed(model.stored) if model.statuses[version] in ("current", "past")]
        assert [published.version for published in history.good_versions(3)] == good[:3]
    assert store.storage.names("name/versions") == sorted(model.stored)
    for version in model.stored:
        assert (store.verify(f"name@{version}").path / "data").read_text() == model.texts[version]
