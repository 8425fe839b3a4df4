"""Which of a folder's files are an album's, and how that is recorded."""

import errno
import json
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedmill
from feedmill.errors import DataError, InputChangedError, MissingError
from tests.album.support import encoded, ids_of, noise, pixels_of, rows_of, skipped_in
from tests.support import run_sharded

CASES = Path(__file__).with_name("cases")
PICTURE = encoded(noise(8, 8))


@pytest.mark.parametrize(
    ("case", "ids", "skipped_count"),
    [
        ("underscore-photos/photos", ["ann/DSC_0001.JPG", "ann/_DSC0002.JPG", "bo/_MG_0003.JPG"], 0),
        ("synology-thumbnails/p", ["a/1.jpg"], 1),
        ("labelme-sidecar/p", ["a/1.jpg", "a/2.jpg", "a/3.jpg"], 1),
    ],
)
def test_folders_as_cameras_and_tools_leave_them(store, case, ids, skipped_count):
    artifact = feedmill.augment_album(CASES / case, store=store)
    assert ids_of(artifact) == feedmill.Album(CASES / case).ids() == ids
    assert sum(skipped_in(artifact).values()) == skipped_count


def test_a_float_tiff_on_the_scale_of_bytes_is_a_ramp(store):
    source = CASES / "tiff-float-0-255/p"
    (found,) = pixels_of(feedmill.augment_album(source, store=store))
    assert (found[:, :, 0] == np.round(np.asarray(Image.open(source / "a.tif")))).all()


@pytest.mark.parametrize(
    ("dtype", "white"), [("float32", 1), ("float32", 255), ("float32", 65535), ("int32", 255), ("int32", 65535)]
)
def test_grey_of_32_bits_is_read_on_the_scale_that_it_fits(store, write, dtype, white):
    ramp = np.arange(256).reshape(16, 16)
    source = write("a.tif", encoded(Image.fromarray((ramp * white / 255).astype(dtype)), "TIFF"))
    assert (pixels_of(feedmill.augment_album(source, store=store))[0, :, :, 1] == ramp).all()


@pytest.mark.parametrize(("darkest", "brightest"), [(-1, 1), (0, 8), (0, 4000), (0, 1e6)])
def test_grey_that_fits_no_scale_is_a_bad_row(store, write, darkest, brightest):
    ramp = np.linspace(darkest, brightest, 64, dtype=np.float32).reshape(8, 8)
    with pytest.raises(DataError, match="no usual scale"):
        feedmill.augment_album(write("a.tif", encoded(Image.fromarray(ramp), "TIFF")), store=store)


@pytest.mark.parametrize("form", ["folder", "glob", "list", "shards"])
def test_no_picture_is_skipped_for_its_name_and_all_else_is_counted(store, write, tmp_path, form):
    pictures = ["_unknown/1.jpg", "a/1.jpg", "a/2.jpg", "a/2.dat", "a/README.png", "a/_DSC1.JPG", "a/b.txt", "a/c"]
    for name in [*pictures, "a/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg"]:
        write(f"p/{name}", PICTURE)
    sidecars = ["a/1.xml", "a/1.jpg.json", "a/2.json", "a/2.MOV", "a/classes.txt", "a/7.json"]
    for name in [*sidecars, "a/._1.jpg", "a/README.md", "a/Thumbs.db", "a/MD5SUMS"]:
        write(f"p/{name}", '{"shapes": []}')

    folder = tmp_path / "p"
    source = {"glob": f"{folder}/*", "list": [folder / "_unknown", folder / "a"]}.get(form, folder)
    run = partial(run_sharded, feedmill.augment_album, 2) if form == "shards" else feedmill.augment_album
    artifact = run(source=source, store=store)
    assert sorted(ids_of(artifact)) == sorted(pictures)
    assert skipped_in(artifact)["sidecars and other files that are no pictures"] == len(sidecars)
    assert sum(skipped_in(artifact).values()) == len(sidecars) + 5
    assert [(form["format"], form["files"]) for form in artifact.manifest.reading["forms"]] == [("plain pictures", 8)]


def test_a_damaged_picture_is_a_bad_row_and_no_sidecar(store, write):
    write("p/1.png", PICTURE)
    with pytest.raises(DataError, match=r"1\.jpg: the picture is none of"):
        feedmill.augment_album(write("p/1.jpg", "text").parent, store=store)


def test_records_beside_their_pictures_stay_records(store, write):
    for number in range(3):
        write(f"p/{number}.png", PICTURE)
        record = write(f"p/{number}.json", json.dumps({"image": f"{number}.png", "score": number, "note": "x"}))
    write("p/notes.json", "{}")
    artifact = feedmill.augment_album(record.parent, columns=["score"], where={"score": [0, 2]}, store=store)
    assert ids_of(artifact) == [0, 2]
    assert skipped_in(artifact) == {"JSON files that are no records": 1, "records that ids or where leave out": 1}
    (form,) = artifact.manifest.reading["forms"]
    assert (form["format"], form["files"]) == ("album of JSON records", 2)
    assert {"image": "picture", "score": "kept", "note": "skipped"}.items() <= dict(form["columns"]).items()


def test_a_numbered_json_file_that_describes_no_picture_is_named_as_the_cause(store, write):
    write("p/a/cat.png", PICTURE)
    with pytest.raises(DataError, match=r"2017\.json: .* makes this an album of records"):
        feedmill.augment_album(write("p/2017.json", '{"images": []}').parent, store=store)


def test_a_folder_of_only_descriptions_is_no_album(store, write):
    with pytest.raises(MissingError, match="no records and no pictures"):
        feedmill.augment_album(write("p/labels.csv", "a,b\n").parent, store=store)


@pytest.mark.parametrize("unfinished", ["a/2.jpg.part", "a/2.jpg._COPYING_", "_temporary/0/2.jpg"])
def test_half_an_export_fails_with_a_retry(store, write, unfinished):
    folder = write("p/a/1.jpg", PICTURE).parents[1]
    write(f"p/{unfinished}", PICTURE)
    with pytest.raises(OSError, match=r"2\.jpg|_temporary"):
        feedmill.augment_album(folder, store=store)


def test_a_picture_that_arrives_during_the_run_fails_it(store, write):
    folder = write("p/a/1.jpg", PICTURE).parents[1]

    def arrive(pictures):
        write("p/a/2.jpg", PICTURE)
        return {"seen": [1] * len(pictures)}

    with pytest.raises(InputChangedError):
        feedmill.augment_album(folder, annotate=arrive, store=store)


def test_a_marker_is_required_when_asked_for_or_once_it_was_there(store, write):
    folder = write("p/a/1.jpg", PICTURE).parents[1]
    with pytest.raises(OSError, match="_SUCCESS"):
        feedmill.augment_album(folder, require="_SUCCESS", store=store)
    marker = write("p/_SUCCESS", "")
    assert ids_of(feedmill.augment_album(folder, store=store)) == ["a/1.jpg"]
    marker.unlink()
    write("p/a/2.jpg", PICTURE)
    with pytest.raises(OSError, match="_SUCCESS"):
        feedmill.augment_album(folder, store=store)


class QuietHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.command == "GET" and self.path in self.server.failing:
            return self.send_error(503)
        return super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path):
    """A web server for the folder ``site``."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "site")) as server:
        server.failing = set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_an_album_of_one_url(store, write, site):
    write("site/a/cat.png", PICTURE)
    write("site/a/3.json", '{"image": "cat.png", "label": "cat"}')
    assert ids_of(feedmill.augment_album(f"{site.url}/a/cat.png", store=store)) == ["cat.png"]
    assert rows_of(feedmill.augment_album(f"{site.url}/a/3.json", store=store)) == [{"id": 3, "label": ["cat"]}]
    write("site/b/dog.png", PICTURE)
    signed = [f"{site.url}/{name}?signature=secret" for name in ("a/cat.png", "b/dog.png")]
    assert ids_of(feedmill.augment_album(signed, store=store)) == ["a/cat.png", "b/dog.png"]


@pytest.mark.parametrize("failing", ["/1.png", "/1.json"])
def test_a_servers_error_is_no_bad_row(store, write, site, failing):
    for number in range(2):
        write(f"site/{number}.png", PICTURE)
        write(f"site/{number}.json", json.dumps({"image": f"{number}.png"}))
    site.failing.add(failing)
    with pytest.raises(OSError, match="503"):
        feedmill.augment_album([f"{site.url}/{number}.json" for number in range(2)], max_bad_rows=1, store=store)


@pytest.mark.parametrize("call", ["stat", "open"])
def test_a_disks_error_is_no_missing_picture(store, album, monkeypatch, call):
    source = album({}, {})
    original = getattr(os, call)

    def failing(path, *arguments, **options):
        if str(path).endswith("picture.png"):
            raise OSError(errno.EIO, "Input/output error")
        return original(path, *arguments, **options)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(OSError, match="Input/output error"):
        feedmill.augment_album(source, max_bad_rows=2, store=store)
