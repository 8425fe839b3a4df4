import pytest

import feedmill
from tests.memory import peak_megabytes
from tests.shuffle.rows import label_first, random_rows

MEMORY_MEGABYTES = 160

# Each is a layout, some lines, and the megabytes to repeat them to. Held whole, each would overrun the memory.
SHAPES = {
    "long rows": ("auto", label_first(random_rows(1000, longest=12_000)), 200),
    "short rows": ("auto", label_first(random_rows(1000, longest=40)), 160),
    "lines of two characters": ("lines", b"".join(b"%02d\n" % number for number in range(100)), 50),
}


@pytest.fixture(scope="module")
def tiny_peak(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "rows").write_bytes(label_first(random_rows(10)))
    settings = {"source": folder / "rows", "store": folder / "store", "reuse": False}
    # These runs compile the kernels, if none has before. Some are called only once there are thousands of rows.
    (folder / "more rows").write_bytes(label_first(random_rows(10_000, longest=40)))
    for layout in ("lines", "auto"):
        peak_megabytes(feedmill.shuffle_base64, **settings | {"source": folder / "more rows", "layout": layout})
    return peak_megabytes(feedmill.shuffle_base64, **settings)


@pytest.fixture(scope="module", params=SHAPES)
def large_input(request, tmp_path_factory):
    """The settings that name a large source, and its layout."""
    layout, lines, megabytes = SHAPES[request.param]
    path = tmp_path_factory.mktemp("large") / "rows"
    path.write_bytes(lines * (megabytes * 10**6 // len(lines)))
    yield {"source": path, "layout": layout}
    path.unlink()


@pytest.mark.parametrize("threads", [2, 64])
def test_an_input_too_large_to_hold_is_shuffled_within_memory(large_input, tiny_peak, store, threads):
    settings = {"nranks": 4, "memory": f"{MEMORY_MEGABYTES}MB", "threads": threads, "store": store.url}
    peak = peak_megabytes(feedmill.shuffle_base64, **large_input, **settings)
    assert peak <= MEMORY_MEGABYTES + tiny_peak
