"""What the tests of the log and of pruning share."""

from contextlib import contextmanager
from datetime import datetime, timedelta

DAY = 86_400


def publish_on_top(store, earlier, text):
    """Publish a version that keeps the earlier one's files, and adds one."""
    with store.publish(earlier.name) as draft:
        for file in earlier.manifest.files:
            draft.carry(earlier, file.path)
        (draft.path / text).write_text(text)
    return draft.artifact


def once_before(monkeypatch, owner, method, action):
    """Let another process act just before the next call of a method."""
    original = getattr(owner, method)

    def act_and_call(*args, **options):
        monkeypatch.setattr(owner, method, original)
        action()
        return original(*args, **options)

    monkeypatch.setattr(owner, method, act_and_call)


def statuses_in(store, name="name"):
    return {row["version"]: row["status"] for row in store.ls(name)}


@contextmanager
def time_travel(monkeypatch, days):
    """Give the versions and the entries that are made in the block another time."""

    class Shifted(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days)

    with monkeypatch.context() as patch:
        patch.setattr("feedmill.store.formats.datetime", Shifted)
        yield
