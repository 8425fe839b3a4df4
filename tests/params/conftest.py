import pytest

import feedmill


@pytest.fixture
def swap(store, write):
    """Load some text into the table named ``table``."""

    def swap(text, file="vectors", store=store, **settings):
        return feedmill.swap_params(write(file, text), store=store, name="table", **settings)

    return swap


@pytest.fixture
def served(store):
    """Look keys up in that table. A miss is None."""

    def served(keys, slots=0):
        with feedmill.ParamDict(store, "table") as table:
            values, found = table.get(keys, slots)
        assert not values[~found].any()
        return [row if hit else None for row, hit in zip(values.tolist(), found, strict=True)]

    return served
