"""Pictures on a server are fetched once, many at a time, and within memory."""

import threading
from collections import Counter

import fsspec
import pytest

import feedmill
from feedmill.album.render.planning import RecordPlanner
from feedmill.sources.files import InputFile
from tests.album.support import encoded, noise, table_of
from tests.services.proxy import Proxy


def pictures(count, size=0):
    """Return files by name. Bytes after a PNG's end make it as large as wanted."""
    return {f"{number % 7}/{number}.png": encoded(noise(6, 6, number)).ljust(size) for number in range(count)}


@pytest.fixture
def in_memory(tmp_path):
    """Put files on fsspec's file system in memory, and return their folder's URL."""
    server = fsspec.filesystem("memory")

    def put(files):
        server.pipe({f"{tmp_path}/{name}": content for name, content in files.items()})
        return f"memory://{tmp_path}"

    yield put
    server.rm(str(tmp_path), recursive=True)


@pytest.mark.parametrize("settings", [{"crop": 4}, {"image_format": "png"}], ids=["large batches", "small batches"])
def test_64_pictures_are_in_flight_for_one_thread(store, in_memory, monkeypatch, settings):
    asked_for = []
    enough = threading.Event()
    read = InputFile.read_stored

    def read_together(file):
        if file.name != "0.png":  # The first picture's size may be needed before any other.
            asked_for.append(file)
            if len(asked_for) >= 64:
                enough.set()
            assert enough.wait(timeout=20)
        return read(file)

    monkeypatch.setattr(InputFile, "read_stored", read_together)
    artifact = feedmill.augment_album(in_memory(pictures(128)), threads=1, store=store, **settings)
    assert artifact.stats["rows_out"] == 128


def test_pictures_that_wait_stay_within_memory(store, write, in_memory, monkeypatch):
    files = pictures(300, size=200_000)
    waiting = set()
    most_waiting = 0
    read = InputFile.read_stored
    plan = RecordPlanner.plan

    def noting_read(file):
        nonlocal most_waiting
        waiting.add(file.path)
        most_waiting = max(most_waiting, len(waiting))
        return read(file)

    def noting_plan(planner, record):
        planned = plan(planner, record)
        waiting.remove(record.picture.path)
        return planned

    monkeypatch.setattr(InputFile, "read_stored", noting_read)
    monkeypatch.setattr(RecordPlanner, "plan", noting_plan)
    remote = feedmill.augment_album(in_memory(files), crop=4, memory="30MB", store=store)
    assert most_waiting * 200_000 < 0.4 * 30e6
    paths = [write(f"local/{name}", content) for name, content in files.items()]
    assert table_of(remote) == table_of(feedmill.augment_album(paths[0].parents[1], crop=4, store=store))


@pytest.mark.services
def test_a_folder_on_s3_takes_two_listings_and_a_get_for_each_picture(s3, store, monkeypatch):
    url = s3.new_url()
    files = pictures(300)
    s3.fs.pipe({f"{url}/{name}": content for name, content in files.items()}, batch_size=4)

    def requests_of_a_run():
        proxy.requests.clear()
        artifact = feedmill.augment_album(url, crop=4, store=store)
        return artifact, Counter(request.path for request in proxy.requests)

    with Proxy(s3.port) as proxy:
        monkeypatch.setitem(fsspec.config.conf, "s3", s3.options | {"endpoint_url": proxy.endpoint})
        _, first = requests_of_a_run()
        s3.fs.pipe(f"{url}/3/3.png", encoded(noise(6, 6, 999)))
        artifact, again = requests_of_a_run()

    folder = url.removeprefix("s3:/")
    assert [first.pop(f"{folder}/{name}") for name in files] == [1] * len(files)
    assert again.pop(f"{folder}/3/3.png") == artifact.stats["redone_records"] == 1
    for others in (first, again):
        assert sum(count for path, count in others.items() if "delimiter=%2F" not in path and "list-type" in path) == 2
        # The rest ask whether the source is a file, a folder or an artifact.
        assert others.total() <= 2 + 4
