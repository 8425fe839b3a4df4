import pytest

import feedmill
from tests.slots.criteo import slots_of
from tests.support import lines_of


@pytest.fixture
def job(store, write):
    """Encode a file, or text, by a spec of the given slots."""

    def job(source, *slots, **settings):
        source = write("rows", source) if isinstance(source, str | bytes) else source
        return feedmill.encode_slots(source, spec={"slots": slots}, store=store, **settings)

    return job


@pytest.fixture
def encode(job):
    """The same, and return each line's slots as lists of words."""
    return lambda *arguments, **settings: [slots_of(line) for line in lines_of(job(*arguments, **settings))]
