"""Holdouts and duplicates, in an album and in its shuffle."""

import base64
import csv
import io
import json

import pyarrow.parquet as pq
import pytest
import xxhash
from PIL import Image

import feedmill
from feedmill.errors import CheckError, DataError, SettingsError
from tests.album.inputs import datasets
from tests.album.support import encoded, noise
from tests.shuffle.rows import all_files, held_lines
from tests.support import lines_of, run_sharded

SIZE = {"resize": "24x24", "image_format": "png"}


def is_held(name, fraction):
    """The rule as 0.1.0's shuffle had it."""
    return xxhash.xxh3_64_intdigest(str(name).encode(), 0x686F6C646F7574) < fraction * 2**64


def held_rows(album):
    return pq.read_table(sorted(album.path.glob("_holdout/part-*"))).to_pylist()


def trained_rows(album):
    return pq.read_table(album.data_files).to_pylist()


def ids_of(rows):
    return {row["id"] for row in rows}


def duplicates_of(artifact):
    rows = map(json.loads, artifact.read("_duplicates.jsonl").splitlines())
    return {row["id"]: row["duplicate_of"] for row in rows}


def pairs_of(artifact):
    rows = csv.DictReader(io.StringIO(artifact.read("_holdout/pairs.tsv").decode()), delimiter="\t")
    return [(int(row["first"]), int(row["second"]), row["same"] == "1") for row in rows]


@pytest.fixture
def add(write):
    """Add a record whose picture is the scene of a number: as it is, or smaller, turned and as a JPEG."""

    def add(number, scene=None, label="a", is_copy=False, **fields):
        picture = noise(120, 90, number if scene is None else scene)
        if is_copy:
            content = encoded(picture.resize((80, 60)).transpose(Image.Transpose.ROTATE_90), "JPEG", 6, quality=85)
        else:
            content = encoded(picture, compress_level=1)
        write(f"album/pictures/{number}", content)
        record = {"image": f"pictures/{number}", "label": label, **fields}
        return write(f"album/{number}.json", json.dumps(record)).parent

    return add


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("feedmill.album.output.parts._MAX_RECORDS_PER_PART", 6)


@pytest.mark.parametrize("by", ["row", "label"])
def test_an_album_and_its_shuffle_hold_out_the_same_plain_rows(store, add, by):
    *_, source = [add(number, label=f"person {number % 10}") for number in range(30)]
    expected = {n for n in range(30) if is_held(n if by == "row" else f"person {n % 10}", 0.3)}
    holdout = {"holdout": 0.3, "holdout_by": by}
    whole = feedmill.augment_album(source, **SIZE, copies=2, store=store, name="whole")
    album = feedmill.augment_album(source, **SIZE, copies=2, **holdout, store=store)
    assert held_rows(album) == [row for row in trained_rows(whole) if row["id"] in expected and not row["copy"]]
    assert trained_rows(album) == [row for row in trained_rows(whole) if row["id"] not in expected]
    assert (album.stats["holdout_rows"], album.details["holdout"]) == (len(expected), {"fraction": 0.3, "by": by})
    assert not whole.has("_signatures.bin")

    kept = feedmill.shuffle_base64(album, store=store, name="kept")
    divided = feedmill.shuffle_base64(whole, **holdout, store=store, name="divided")
    assert sorted(held_lines(kept)) == sorted(held_lines(divided))
    assert sorted(lines_of(kept)) == sorted(lines_of(divided))
    assert {base64.b64decode(line.split()[0]) for line in held_lines(kept)} == {r["image"] for r in held_rows(album)}
    with pytest.raises(SettingsError, match="which a shuffle keeps"):
        feedmill.shuffle_base64(album, holdout=0.5, store=store)


def test_no_scene_is_in_both_splits_and_no_record_changes_its_split(store, add):
    *_, source = [add(number, scene=number % 15, is_copy=number >= 30) for number in range(45)]
    crossing = {n: n % 15 for n in range(45) if is_held(n, 0.4) != is_held(n % 15, 0.4)}
    album = feedmill.augment_album(source, **SIZE, holdout=0.4, store=store)
    assert ids_of(held_rows(album)) == {n for n in range(45) if is_held(n, 0.4)} - set(crossing)
    assert ids_of(trained_rows(album)) == {n for n in range(45) if not is_held(n, 0.4)} - set(crossing)
    assert {number: original % 15 for number, original in duplicates_of(album).items()} == crossing
    assert (album.stats["rows_in"], album.stats["dropped_duplicates"]) == (45, len(crossing))

    whole = feedmill.augment_album(source, resize="80x60", image_format="jpeg", copies=2, store=store, name="whole")
    settings = {"source": whole, "holdout": 0.4, "nranks": 2, "remainder": "uneven", "store": store}
    ranks = feedmill.shuffle_base64(**settings, name="single")
    assert set(duplicates_of(ranks)) == set(crossing)
    assert (len(lines_of(ranks)), len(held_lines(ranks))) == (2 * len(trained_rows(album)), len(held_rows(album)))
    sharded = run_sharded(feedmill.shuffle_base64, 3, **settings)
    assert (all_files(sharded), sharded.stats) == (all_files(ranks), ranks.stats)


def test_duplicates_do_not_cross_the_holdouts_of_two_albums(store, add):
    *_, source = [add(number, scene=number % 12) for number in range(24)]
    albums = [
        feedmill.augment_album(source, **SIZE, ids=list(range(start, start + 12)), holdout=0.4, store=store)
        for start in (0, 12)
    ]
    ranks = feedmill.shuffle_base64(albums, store=store)
    assert ranks.stats["dropped_duplicates"] > 0
    assert not set(lines_of(ranks)) & set(held_lines(ranks))


@pytest.mark.parametrize(("kind", "dropped"), [("exact", {2: 0}), ("near", {2: 0, 3: 1})])
def test_only_the_first_of_duplicates_is_kept(store, add, kind, dropped):
    *_, source = add(0), add(1), add(2, scene=0), add(3, scene=1, is_copy=True), add(4, is_copy=True)
    album = feedmill.augment_album(source, **SIZE, drop_duplicates=kind, store=store)
    assert (duplicates_of(album), ids_of(trained_rows(album))) == (dropped, set(range(5)) - set(dropped))


def test_a_record_that_gives_no_row_takes_no_duplicates_place(store, add):
    add(0, _boundingBoxes=[])
    add(1, scene=0, _boundingBoxes=[1, 2, 3])
    source = add(2, scene=0, _boundingBoxes=[10, 10, 50, 50])
    settings = {"faces": True, "box_format": "xyxy", "max_bad_rows": 1, "drop_duplicates": "near"}
    assert ids_of(trained_rows(feedmill.augment_album(source, **SIZE, **settings, store=store))) == {2}


@pytest.mark.parametrize("shards", [None, 3])
def test_a_rerun_reads_only_new_pictures_and_equals_a_full_run(store, add, small_parts, monkeypatch, shards):
    from feedmill.album.inputs.records import Record

    *_, source = [add(number, scene=number % 36) for number in range(40)]
    settings = {"source": source, **SIZE, "copies": 2, "holdout": 0.3, "drop_duplicates": "near", "store": store}

    def run():
        return run_sharded(feedmill.augment_album, shards, **settings) if shards else feedmill.augment_album(**settings)

    assert duplicates_of(run()) == {36: 0, 37: 1, 38: 2, 39: 3}
    (source / "1.json").unlink()
    add(7, scene=30, is_copy=True)
    add(40)
    read = set()
    read_picture = Record.read_picture
    monkeypatch.setattr(Record, "read_picture", lambda record: read.add(record.id) or read_picture(record))
    rerun = run()
    assert (read, rerun.stats["redone_records"]) == ({7, 37, 40}, 3)
    assert duplicates_of(rerun) == {30: 7, 36: 0, 38: 2, 39: 3}
    assert any(file.origin for file in rerun.manifest.files if file.path.startswith("_holdout/"))

    full = feedmill.augment_album(**settings, name="full", threads=1)
    assert (trained_rows(rerun), held_rows(rerun)) == (trained_rows(full), held_rows(full))
    assert rerun.stats == full.stats | {"redone_records": 3}
    for name in ("_signatures.bin", "_class_counts.json"):
        assert rerun.read(name) == full.read(name)


def test_a_photo_of_both_splits_gives_each_its_faces_and_else_goes_to_neither(store, add):
    held, trained = (
        next(name for name in "abcdefghijklmnopqrstuvwxyz" if is_held(name, 0.5) == wanted) for wanted in (True, False)
    )
    one_box = [10, 10, 50, 50]
    add(0, label=[held, trained, held], _boundingBoxes=one_box * 3)
    add(1, label=[held], _boundingBoxes=one_box)
    source = add(2, label=[trained], _boundingBoxes=one_box)
    settings = {**SIZE, "box_format": "xyxy", "holdout": 0.5, "holdout_by": "label", "store": store}
    photos = feedmill.augment_album(source, **settings)
    assert (ids_of(held_rows(photos)), ids_of(trained_rows(photos)), photos.stats["mixed_records"]) == ({1}, {2}, 1)

    feedmill.augment_album(source, faces=True, **settings)
    add(3, label=[trained], _boundingBoxes=one_box)
    faces = feedmill.augment_album(source, faces=True, **settings)
    assert faces.stats["redone_records"] == 1
    assert [(row["id"], row["face"]) for row in held_rows(faces)] == [(0, 0), (0, 2), (1, 0)]
    assert [(row["id"], row["face"]) for row in trained_rows(faces)] == [(0, 1), (2, 0), (3, 0)]
    assert json.loads(faces.read("_class_counts.json")) == {held: [0, 3], trained: [3, 0]}


def test_held_out_people_give_pairs_and_take_no_class_numbers(store, add):
    *_, source = [add(number, scene=number % 48, label=f"person {number % 12}") for number in range(60)]
    settings = {"holdout": 0.4, "holdout_by": "label", "holdout_pairs": 20, "store": store}
    album = feedmill.augment_album(source, **SIZE, **settings)
    whole = feedmill.augment_album(source, **SIZE, store=store, name="whole")
    kept = feedmill.shuffle_base64(album, nranks=3, store=store)
    divided = run_sharded(feedmill.shuffle_base64, 2, source=whole, nranks=2, name="divided", **settings)
    again = feedmill.shuffle_base64(kept, seed=1, store=store, name="again")

    holdouts = [(album, [(row["image"], row["label"][0]) for row in held_rows(album)])]
    holdouts += [(ranks, [line.split() for line in held_lines(ranks)]) for ranks in (kept, divided, again)]
    for artifact, rows in holdouts:
        pairs = pairs_of(artifact)
        assert len({frozenset(pair[:2]) for pair in pairs}) == artifact.stats["holdout_pairs"] == 20
        assert [same for *_, same in pairs] == [True, False] * 10
        assert all((rows[first][1] == rows[second][1]) == same for first, second, same in pairs)
        assert len({picture for picture, _ in rows}) == len(rows)

    people = sorted(f"person {number}" for number in range(12))
    held_people = [name for name in people if is_held(name, 0.4)]
    for ranks in (kept, divided, again):
        trained_people = json.loads(ranks.read("_classes.json"))
        assert set(trained_people) == set(people) - set(held_people)
        assert {int(line.split()[1]) for line in lines_of(ranks)} == set(range(ranks.stats["max_label"] + 1))
        names = json.loads(ranks.read("_holdout/_classes.json"))
        assert sorted({names[int(line.split()[1]) - 10**9] for line in held_lines(ranks)}) == held_people


def test_a_holdout_that_cannot_serve_is_refused(store, add):
    *_, source = [add(number, label=f"person {number}") for number in range(6)]
    for settings, error, message in [
        ({"holdout": 1e-9}, CheckError, "holdout is empty"),
        ({"holdout": 0.9999}, DataError, "no row to train on"),
        ({"holdout": 0.5, "holdout_pairs": 2}, SettingsError, 'holdout_by="label"'),
        ({"holdout": 0.5, "holdout_by": "label", "holdout_pairs": 2}, DataError, "two pictures of one"),
        ({"holdout": 0.5, "annotate": len, "write_back": True}, SettingsError, "rules out holdout"),
    ]:
        with pytest.raises(error, match=message):
            feedmill.augment_album(source, **SIZE, **settings, store=store)


@pytest.mark.parametrize("writer", ["coco", "voc", "yolo", "parquet", "csv", "csv_of_boxes", "webdataset"])
def test_datasets_have_holdouts_and_lose_their_duplicates(store, tmp_path, writer):
    photos = [datasets.photo(number, (number % 3, [8, 8, 24, 24])) for number in range(10, 30)]
    photos[18] = photos[18]._replace(content=photos[0].content)
    photos[19] = photos[19]._replace(content=encoded(noise(datasets.WIDTH, datasets.HEIGHT, 11), "JPEG", quality=95))
    source = getattr(datasets, f"write_{writer}")(tmp_path / "dataset", photos)
    settings = {"source": source, **SIZE, "box_format": "xyxy", "store": store}
    whole = trained_rows(feedmill.augment_album(**settings, name="whole"))

    album = run_sharded(feedmill.augment_album, 2, **settings, holdout=0.4, drop_duplicates="near")
    assert duplicates_of(album) == {whole[18]["id"]: whole[0]["id"], whole[19]["id"]: whole[1]["id"]}
    assert held_rows(album) == [row for row in whole[:18] if is_held(row["id"], 0.4)]
    assert trained_rows(album) == [row for row in whole[:18] if not is_held(row["id"], 0.4)]


def test_a_later_job_reads_either_split_of_an_album(store, add):
    *_, source = [add(number) for number in range(12)]
    album = feedmill.augment_album(source, **SIZE, holdout=0.4, store=store)
    for split, rows in [("train", trained_rows(album)), ("holdout", held_rows(album))]:
        later = feedmill.augment_album(album, split=split, image_format="png", store=store, name=split)
        assert [(row["id"], row["image"]) for row in trained_rows(later)] == [(row["id"], row["image"]) for row in rows]
    with pytest.raises(SettingsError, match="has the splits train, holdout"):
        feedmill.augment_album(album, store=store, name="either")


def test_no_record_changes_its_split_as_the_album_and_the_fraction_grow(store, add):
    nights = []
    for night, fraction in enumerate([0.3, 0.3, 0.5]):
        *_, source = [add(number, scene=number % 25) for number in range(20 * night, 20 * night + 20)]
        album = feedmill.augment_album(source, **SIZE, holdout=fraction, store=store)
        held, trained = ids_of(held_rows(album)), ids_of(trained_rows(album))
        assert {number % 25 for number in held}.isdisjoint(number % 25 for number in trained)
        nights.append((held, trained))
    assert nights[0][0] < nights[1][0]
    assert nights[0][1] < nights[1][1]
    assert nights[1][0].isdisjoint(nights[2][1])


def test_a_whole_photo_of_both_splits_goes_to_neither_beside_aligned_faces(store, add):
    people = [f"person {number}" for number in range(8)]
    held, trained = (next(name for name in people if is_held(name, 0.5) == wanted) for wanted in (True, False))
    boxes = [25, 20, 75, 80] * 2
    add(0, label=[held, trained], _boundingBoxes=boxes, _landmarks=[38, 42, 62, 40, 51, 55, 42, 68, 61, 66] * 2)
    source = add(1, label=[held, trained], _boundingBoxes=boxes)
    settings = {"crop": 24, "align": True, "box_format": "xyxy", "holdout": 0.5, "holdout_by": "label"}
    album = feedmill.augment_album(source, **SIZE, **settings, store=store)
    rows = held_rows(album) + trained_rows(album)
    assert [(row["id"], row["label"]) for row in rows] == [(0, [held]), (0, [trained])]
    assert album.stats["mixed_records"] == 1


def test_a_later_job_keeps_the_faces_of_a_photo_in_one_split(store, add):
    *_, source = [add(number, label=["a", "b"], _boundingBoxes=[0, 0, 50, 50, 60, 30, 110, 80]) for number in range(12)]
    faces = feedmill.augment_album(source, **SIZE, faces=True, box_format="xyxy", store=store)
    later = feedmill.augment_album(faces, **SIZE, holdout=0.4, store=store, name="later")
    assert ids_of(held_rows(later)) == {f"{n}#{face}" for n in range(12) if is_held(n, 0.4) for face in (0, 1)}


def test_a_padded_number_keeps_its_split_when_the_ids_become_text(store, add):
    *_, source = [add(f"{number:03d}", scene=number) for number in range(12)]
    before = ids_of(held_rows(feedmill.augment_album(source, **SIZE, holdout=0.4, store=store)))
    add("extra", scene=12)
    after = ids_of(held_rows(feedmill.augment_album(source, **SIZE, holdout=0.4, store=store)))
    assert after - {"extra"} == {f"{number:03d}" for number in before}


def test_photos_whose_faces_are_yet_to_be_found_lose_their_duplicates(store, add):
    def detect(photos):
        return {"_boundingBoxes": [[10, 10, 50, 50]] * len(photos), "label": ["ann"] * len(photos)}

    *_, source = [add(number, scene=0, label=["beach", "summer"]) for number in range(2)]
    settings = {"faces": True, "box_format": "xyxy", "annotate": detect, "drop_duplicates": "exact"}
    assert duplicates_of(feedmill.augment_album(source, **SIZE, **settings, store=store)) == {1: 0}


@pytest.mark.parametrize("annotate", [None, lambda pictures: {"seen": [1] * len(pictures)}])
def test_a_record_that_has_become_bad_gives_way_to_its_duplicate(store, add, annotate):
    source = add(1, score="high")
    add(2, scene=1)
    settings = {**SIZE, "drop_duplicates": "exact", "max_bad_rows": 1, "annotate": annotate, "store": store}
    assert ids_of(trained_rows(feedmill.augment_album(source, **settings))) == {1}
    add(0, score=0.5)
    assert ids_of(trained_rows(feedmill.augment_album(source, **settings))) == {0, 2}


def test_labels_are_held_out_and_counted_as_a_shuffle_reads_them(store, add):
    held = next(name for name in "abcdefghijklmnopqrstuvwxyz" if is_held(name, 0.5))
    source = add(0, label=[held, f"{held} ", ""], _boundingBoxes=[10, 10, 50, 50] * 3)
    settings = {"faces": True, "box_format": "xyxy", "holdout": 0.5, "holdout_by": "label"}
    album = feedmill.augment_album(source, **SIZE, **settings, store=store)
    assert ([row["face"] for row in held_rows(album)], [row["face"] for row in trained_rows(album)]) == ([0, 1], [2])
    assert json.loads(album.read("_class_counts.json")) == {held: [0, 2]}


def test_a_label_that_is_no_unicode_is_a_bad_row_beside_a_holdout(store, add):
    *_, source = add(0, label="\ud800"), *[add(number, label=f"person {number}") for number in range(1, 8)]
    album = feedmill.augment_album(source, **SIZE, holdout=0.5, holdout_by="label", max_bad_rows=1, store=store)
    assert (album.stats["bad_rows"], ids_of(held_rows(album) + trained_rows(album))) == (1, set(range(1, 8)))
