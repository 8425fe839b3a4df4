import os

from feedmill.sources.files import LOCAL
from feedmill.sources.stat_cache import StatCache
from tests.sources.reading import local_file


def test_only_a_regular_file_is_found(write, tmp_path):
    path = write("file", "x")
    os.mkfifo(tmp_path / "pipe")
    assert StatCache().find(LOCAL, str(path)) == local_file(path)
    for name in ("", "pipe", "missing", "file/below", "x" * 300, "nul\0"):
        assert StatCache().find(LOCAL, f"{tmp_path}/{name}") is None


def test_a_file_that_has_been_replaced_is_read_whole(write):
    file = local_file(write("file", "short"))
    assert file.read_stored() == b"short"
    write("file", "a good deal longer")
    assert file.read_stored() == b"a good deal longer"
