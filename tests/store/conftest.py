import time
from types import SimpleNamespace

import pytest

from tests.store.support import DAY


@pytest.fixture
def days_later(monkeypatch):
    """Move the clock that a prune reads."""

    def move(days):
        clock = SimpleNamespace(time=lambda: time.time() + days * DAY)
        monkeypatch.setattr("feedmill.store.pruning.time", clock)

    return move
