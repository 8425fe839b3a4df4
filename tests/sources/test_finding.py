import os
import shutil
from types import SimpleNamespace

import fsspec
import pytest

from feedmill.errors import DataError, InputChangedError, MissingError
from tests.sources.finding_support import found, new_inputs, paths_of, skipped_of


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def fill(write):
    def fill(*names):
        for name in names:
            write(f"in/{name}", "row\n")

    return fill


def test_what_lies_beside_the_data_is_skipped_and_counted(store, fill, folder):
    data = ["0.part", "b2", "licenses.csv", "user_md5.txt", "part-0", "readme.csv", "_day=1/part-0"]
    clutter = {
        "documents": ["README", "README.md", "Readme.txt", "README.cast", "LICENSE", "notes.md"],
        "checksum files": ["part-0.md5", "a.csv.sha256", "SHA256SUMS", "checksums.txt", ".part-0.crc"],
        "backups": ["part-0~", "a.csv.bak", "#a.csv#", "~$a.csv", ".a.csv.swp"],
        "thumbnails": ["Thumbs.db", "@eaDir/part-0/SYNOFILE_THUMB_M.jpg"],
        "system folders": ["#recycle/part-0", "__MACOSX/._part-0"],
        "files of macOS": ["._part-0", ".DS_Store"],
        "hidden files": ["_metadata", ".gitignore", "day_$folder$"],
        "hidden folders": [".git/config", "_logs/1"],
    }
    fill("_SUCCESS", *data, *(name for names in clutter.values() for name in names))
    for source in (folder, folder / "*", folder / "**", folder / "**" / "*"):
        inputs = found(store, source)
        assert sorted(paths_of(inputs, folder)) == sorted(data)
        assert skipped_of(inputs) == {reason: len(names) for reason, names in clutter.items()}


def test_a_name_or_a_pattern_can_ask_for_what_would_be_skipped(store, fill, folder):
    fill("a.tmp", "b.bak", "_c", "x/_holdout/d")
    for pattern, name in {"a.tmp": "a.tmp", "*.tmp": "a.tmp", "*.bak": "b.bak", "_*": "_c"}.items():
        assert paths_of(found(store, folder / pattern), folder) == [name]
    assert paths_of(found(store, folder / "*" / "_holdout"), folder) == ["x/_holdout/d"]


@pytest.mark.parametrize("pattern", ["*", "a/*.csv", "*/*.csv", "**/*.csv", "a/**", "?/[bc]/*", "*/b", "**/b/*.tsv"])
def test_a_glob_finds_what_fsspecs_does(store, pattern):
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/globs/{name}": b"row\n" for name in ("1.csv", "a/2.csv", "a/b/3.csv", "a/b/4.tsv", "z/c/5.csv")})
    expected = {path for match in memory.glob(f"/globs/{pattern}") for path in memory.find(match)}
    assert [file.path for file in found(store, f"memory://globs/{pattern}")["source"].files] == sorted(expected)


def test_no_picture_is_skipped_for_its_name(store, fill, write, folder):
    pictures = ["._own.jpg", ".hidden.png", "README.jpg", "_DSC0002.JPG", "_unknown/1.jpg", "a.jpg"]
    fill(*pictures, "._a.jpg", "@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", ".thumbnails/a.jpg", "_unknown/1.json", "a.md5")
    write("in/._gone.jpg", b"\0\x05\x16\x07")
    (folder / "latest.jpg").symlink_to("a.jpg")
    (folder / "cats").mkdir()
    (folder / "cats" / "a.jpg").symlink_to(folder / "a.jpg")
    expected = sorted([*pictures, "cats/a.jpg"])
    assert sorted(paths_of(found(store, folder, pictures=True), folder)) == expected
    inputs = new_inputs(store)
    assert sorted(os.path.relpath(path, folder) for path in inputs.picture_paths("source", str(folder))) == expected
    assert sum(skipped_of(inputs).values()) == 7
    inputs.check_unchanged()
    fill("b.jpg")
    with pytest.raises(InputChangedError):
        inputs.check_unchanged()


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/task_1/part-1.csv",
        ".hive-staging_hive_2025/part-1.csv",
        ".spark-staging-1/part-1.csv",
        "part-1.csv._COPYING_",
        "part-1.csv.tmp",
        "part-1.csv.part",
        "part-1.csv.crdownload",
        "part-1.csv_.gstmp",
        ".part-1.csv.inprogress.3f2a",
        ".part-1.csv.Xk3pQa",
    ],
)
def test_half_an_export_fails_with_an_error_that_is_tried_again(store, fill, folder, name):
    fill("day=1/part-0.csv", "day=1/_SUCCESS", f"day=1/{name}")
    for source in (folder, folder / "day=1", folder / "*" / "part-*.csv"):
        with pytest.raises(InputChangedError, match="still being written") as failure:
            found(store, source)
        assert not isinstance(failure.value, DataError)
    assert len(found(store, folder / "day=1" / "part-0.csv")["source"].files) == 1


def test_a_glob_minds_only_the_unfinished_files_that_it_would_match(store, fill, folder):
    fill("a.csv", "film.mkv.part")
    assert paths_of(found(store, folder / "*.csv"), folder) == ["a.csv"]


@pytest.mark.parametrize("pattern", ["", "*/part-*"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "a/part-1").write_text("row\n"), "part-1 arrived"),
        (lambda folder: (folder / "a/part-0").unlink(), "part-0 changed"),
        (lambda folder: (folder / "a/part-0").write_text("two\nrows\n"), "part-0 changed"),
        (lambda folder: (folder / "_temporary").mkdir(), "still being written"),
        (lambda folder: (folder / "_SUCCESS").unlink(), "no _SUCCESS"),
        (shutil.rmtree, "Nothing was published"),
    ],
)
def test_a_listing_that_changes_before_publishing_fails(store, fill, folder, pattern, change, message):
    fill("a/part-0", "b/part-0", "_SUCCESS")
    inputs = found(store, folder / pattern)
    fill("README", "a/.part-0.crc")
    inputs.check_unchanged()
    change(folder)
    with pytest.raises(InputChangedError, match=message):
        inputs.check_unchanged()


def test_what_is_skipped_has_no_bearing_on_reuse(store, fill, folder):
    fill("part-0")
    before = found(store, folder).identity()
    fill("README", "_SUCCESS")
    assert found(store, folder).identity() == before


def marked(store, source, require=None, earlier=()):
    """Find a source, and return it with what its manifest would say."""
    inputs = new_inputs(store, require=require, earlier=lambda: list(earlier))
    inputs.add_source("source", source)
    return SimpleNamespace(inputs=inputs.manifest_records(), files=inputs["source"].files)


@pytest.mark.parametrize("source", ["", "day=1", "*/part-*", "day=1/part-0"])
@pytest.mark.parametrize("marker", ["_SUCCESS", "DONE"])
def test_require_demands_a_marker(store, fill, folder, source, marker):
    fill("day=1/part-0")
    with pytest.raises(MissingError, match=f"no {marker} beside"):
        marked(store, folder / source, marker)
    fill(marker)
    assert [file.name for file in marked(store, folder / source, marker).files] == ["part-0"]


def test_each_partition_may_have_its_own_marker(store, fill, folder):
    fill("day=1/part-0", "day=1/_SUCCESS", "day=2/part-0")
    with pytest.raises(MissingError):
        marked(store, folder, "_SUCCESS")
    fill("day=2/_SUCCESS")
    marked(store, folder, "_SUCCESS")


@pytest.mark.parametrize("require", [None, "DONE"])
def test_a_marker_is_demanded_once_the_last_input_had_one(store, fill, folder, require):
    marker = require or "_SUCCESS"
    fill("1/part-0", "2/part-0", f"2/{marker}", "3/part-0")
    first = marked(store, folder / "1")
    second = marked(store, folder / "2", require, [first])
    with pytest.raises(MissingError, match=f'no {marker} beside.*require="none"'):
        marked(store, folder / "3", earlier=[second, first])
    without = marked(store, folder / "3", "none", [second, first])
    marked(store, folder / "3", earlier=[without, second, first])
    fill(f"3/{marker}")
    third = marked(store, folder / "3", earlier=[second, first])
    assert [file.name for file in third.files] == ["part-0"]
    with pytest.raises(MissingError):
        marked(store, folder / "1", earlier=[third])


@pytest.mark.parametrize("source", ["", "data", "data/day=1", "data/*/*.parquet"])
@pytest.mark.parametrize(
    ("log", "name"),
    [("data/_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), ("data/.hoodie/x", "Hudi")],
)
def test_a_table_that_keeps_its_old_files_is_refused(store, fill, folder, log, name, source):
    fill(log, "data/day=1/old.parquet", "data/day=1/new.parquet")
    with pytest.raises(DataError, match=f"{name}.*list of its current files"):
        found(store, folder / source)
    assert len(found(store, [folder / "data/day=1/new.parquet"])["source"].files) == 1


def test_a_file_that_is_reached_twice_is_read_once_under_its_own_name(store, fill, write, folder):
    fill("v1/part-0", "v2/part-0")
    (folder / "latest").symlink_to("v2")
    (folder / "v1" / "circle").symlink_to(folder)
    (folder / "a-link").symlink_to("v1/part-0")
    (folder / "v2" / "part-1").hardlink_to(folder / "v2" / "part-0")
    for source in (folder, folder / "*", [folder / "v*", folder, folder / "latest" / "part-0"]):
        inputs = found(store, source)
        assert paths_of(inputs, folder) == ["v1/part-0", "v2/part-0"]
        inputs.check_unchanged()
    assert list(skipped_of(found(store, folder)).values()) == [4]


def test_links_to_hidden_files_and_equal_files_of_two_partitions_are_read(store, fill, folder):
    fill("..data/a", "city=1/b")
    (folder / "a").symlink_to("..data/a")
    (folder / "city=2").mkdir()
    (folder / "city=2" / "b").hardlink_to(folder / "city=1" / "b")
    assert paths_of(found(store, folder), folder) == ["a", "city=1/b", "city=2/b"]


def test_only_a_folder_that_is_there_may_be_empty(store, fill, folder):
    fill("_SUCCESS", "README")
    assert found(store, folder, may_be_empty=True)["source"].files == []
    with pytest.raises(MissingError, match=r"no files.*documents \(1\)"):
        found(store, folder)
    with pytest.raises(MissingError):
        found(store, folder / "gone", may_be_empty=True)


@pytest.mark.parametrize(("size", "copy"), [(10, shutil.copyfile), (5 << 20, shutil.copy2)], ids=["git", "fuse"])
def test_another_host_knows_a_planned_file_by_its_content_or_its_time(store, write, folder, tmp_path, size, copy):
    path = write("in/rows", bytes(size))
    task = new_inputs(store)
    task.restore(found(store, folder).snapshot(), {}, {})
    os.replace(copy(path, tmp_path / "copy"), path)
    task.check_unchanged(task["source"].files)
    task.check_unchanged()
    path.write_bytes(b"x" * size)
    for among in (task["source"].files, None):
        with pytest.raises(InputChangedError):
            task.check_unchanged(among)
