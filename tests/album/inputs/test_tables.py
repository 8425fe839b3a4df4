"""Tables with a column of pictures or of their paths."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.errors import AmbiguousInputError, DataError, SettingsError
from tests.album.inputs.datasets import PHOTOS, put, put_pictures, write_csv_of_boxes, write_parquet
from tests.album.support import ids_of, pixels_of, rows_of, skipped_in
from tests.support import rejects_of, run_sharded


@pytest.fixture
def folder(tmp_path):
    put_pictures(tmp_path / "set")
    return tmp_path / "set"


def write_table(path, features=None, **columns):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path)
    return path


def test_a_csv_keeps_its_own_ids_and_columns(store, folder):
    source = put(folder / "list.csv", "ID;Path;Class;score;zip\n007;p2.png;cat;0.5;01067\n8;p0.png;;2;10115\n")
    artifact = feedmill.augment_album(source, store=store)
    assert rows_of(artifact) == [
        {"id": "007", "label": ["cat"], "score": 0.5, "zip": "01067"},
        {"id": "8", "label": None, "score": 2, "zip": "10115"},
    ]
    (form,) = artifact.manifest.reading["forms"]
    assert {"ID": "id", "Path": "picture", "Class": "label", "zip": "kept"}.items() <= dict(form["columns"]).items()


def test_a_csv_as_pandas_writes_it(store, folder):
    lines = [
        "id,image,labels,bbox,score,country",
        """1.0,p0.png,"['cat', ""men's""]","[[1, 2, 3, 4], [5, 6, 7, 8]]",0.5,NA""",
        "2.0,p1.png,['cat' 'dog'],[ 1.  2.  3.  4.5  5.  6.  7.  8. ],NaN,DE",
        "3.0,p2.png,dog,[1 2 3 4],n/a,FR",
        "4.0,p3.png,['cat',[],2,FR",
    ]
    source = put(folder / "list.csv", "\n".join(lines))
    artifact = feedmill.augment_album(source, box_format="xyxy", max_bad_rows=1, store=store)
    assert rows_of(artifact, "id", "label", "score", "country") == [
        {"id": 1, "label": ["cat", "men's"], "score": 0.5, "country": "NA"},
        {"id": 2, "label": ["cat", "dog"], "score": None, "country": "DE"},
        {"id": 3, "label": ["dog"], "score": None, "country": "FR"},
    ]
    assert rows_of(artifact)[1]["_boundingBoxes"] == [1, 2, 3, 4.5, 5, 6, 7, 8]
    assert "expected a list in labels" in str(rejects_of(artifact))


def test_ids_that_are_partly_numbers_are_all_text(store, folder):
    source = put(folder / "list.jsonl", '{"id": 1, "image": "p0.png"}\n{"id": "a", "image": "p1.png"}\n')
    assert ids_of(feedmill.augment_album(source, store=store)) == ["1", "a"]
    again = feedmill.augment_album(source, exclude=["a"], store=store)
    assert list(map(str, ids_of(again))) == ["1"]


def test_two_rows_with_one_id_are_refused(store, folder):
    with pytest.raises(DataError, match="line 3: an earlier record has the same id, 1"):
        feedmill.augment_album(put(folder / "list.csv", "id,image\n1,p0.png\n1,p1.png\n"), store=store)


def test_bad_lines_are_bad_rows(store, folder):
    source = put(folder / "list.csv", "image,label\np0.png,cat\np1.png,cat,dog\n,cat\ngone.png,cat\np2.png,dog\n")
    artifact = feedmill.augment_album(source, max_bad_rows=3, store=store)
    assert ids_of(artifact) == ["p0.png", "p2.png"]
    assert [reject["line"] for reject in rejects_of(artifact)] == [3, 4, 5]


def test_class_labels_get_their_names_and_masks_are_left_out(store, folder):
    cells = [{"bytes": each.content, "path": each.name} for each in PHOTOS[:3]]
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    source = write_table(folder / "t.parquet", features, mask=cells[::-1], image=cells, label=[1, -1, 0])
    artifact = feedmill.augment_album(source, store=store)
    assert [row["label"] for row in rows_of(artifact)] == [["dog"], None, ["cat"]]
    assert (pixels_of(artifact) == pixels_of(feedmill.augment_album(f"{folder}/p[012].png", store=store))).all()
    assert skipped_in(artifact) == {"values of mask, which cannot move with the pixels": 3}


def test_a_row_without_its_picture_is_a_bad_row(store, folder):
    source = write_table(folder / "t.parquet", id=[5, 6, 7], jpg=[PHOTOS[0].content, None, PHOTOS[1].content])
    assert ids_of(feedmill.augment_album(source, max_bad_rows=1, store=store)) == [5, 7]


def test_boxes_in_a_table_need_their_format(store, tmp_path):
    with pytest.raises(SettingsError, match="Set box_format"):
        feedmill.augment_album(write_parquet(tmp_path / "set"), store=store)


def test_rows_of_boxes_may_come_in_any_order(store, tmp_path):
    table = write_csv_of_boxes(tmp_path / "set") / "train/_annotations.csv"
    expected = rows_of(feedmill.augment_album(table, store=store))
    header, first, second, third, *others = table.read_text().splitlines()
    header = header.replace("min", "_Min").replace("max", "_Max")
    put(table, "\n".join([header, first, second, *others, third]))
    assert rows_of(feedmill.augment_album(table, store=store)) == [*expected[1:], expected[0]]


def test_a_column_of_splits(store, folder):
    source = put(folder / "list.csv", "image,split\np0.png,train\np1.png,valid\np2.png,train\n")
    with pytest.raises(AmbiguousInputError, match="splits train, val"):
        feedmill.augment_album(source, store=store)
    assert ids_of(feedmill.augment_album(source, split="train", store=store)) == ["p0.png", "p2.png"]


def test_a_table_beside_pictures_is_asked_about(store, folder):
    put(folder / "labels.csv", "image,label\np0.png,cat\n")
    with pytest.raises(AmbiguousInputError, match="give it as the source"):
        feedmill.augment_album(folder, store=store)
    artifact = feedmill.augment_album(folder, format="table", store=store)
    assert rows_of(artifact) == [{"id": "p0.png", "label": ["cat"]}]
    assert skipped_in(artifact) == {"pictures that no chosen record names": 3}


def test_a_new_file_of_a_table_redoes_only_its_rows(store, tmp_path):
    (folder := tmp_path / "set").mkdir()
    write_table(folder / "0.parquet", image=[each.content for each in PHOTOS[:3]])
    feedmill.augment_album(folder, store=store)
    write_table(folder / "1.parquet", image=[PHOTOS[3].content])
    artifact = feedmill.augment_album(folder, store=store)
    assert (ids_of(artifact)[2:], artifact.stats["redone_records"]) == (["0.parquet:3", "1.parquet:1"], 1)


def test_an_artifact_of_rows_is_a_table(store, folder):
    with store.publish("cats") as draft:
        write_table(draft.path / "part-00000.parquet", id=[1, 3], image=["p0.png", "p2.png"], label=["cat", "cat"])
    artifact = run_sharded(feedmill.augment_album, 2, source=draft.artifact, data_root=folder, store=store)
    assert rows_of(artifact) == [{"id": 1, "label": ["cat"]}, {"id": 3, "label": ["cat"]}]


@pytest.mark.parametrize("column", ["Split", "subset", "data set"])
def test_a_column_of_splits_under_another_name(store, folder, column):
    source = put(folder / "list.csv", f"image,{column}\np0.png,train\np2.png,test\n")
    with pytest.raises(AmbiguousInputError, match="splits train, test"):
        feedmill.augment_album(source, store=store)
    assert ids_of(feedmill.augment_album(source, split="test", store=store)) == ["p2.png"]


def test_the_folders_of_a_tables_pictures_are_its_splits(store, folder):
    for name in ("train", "test", "bus"):
        put_pictures(folder / name)
    source = put(folder / "list.csv", "image\ntrain/p0.png\ntest/p2.png\n")
    with pytest.raises(AmbiguousInputError, match="splits train, test"):
        feedmill.augment_album(source, store=store)
    assert ids_of(feedmill.augment_album(source, split="test", store=store)) == ["test/p2.png"]
    put(source, "image\ntrain/p0.png\nbus/p2.png\n")
    assert ids_of(feedmill.augment_album(source, store=store)) == ["train/p0.png", "bus/p2.png"]


def test_a_column_that_contradicts_its_files_name_is_asked_about(store, folder):
    train = put(folder / "train.csv", "image,split\np0.png,train\np1.png,val\n")
    source = [train, put(folder / "test.csv", "image,split\np2.png,test\n")]
    with pytest.raises(AmbiguousInputError, match="column split also has val"):
        feedmill.augment_album(source, split="train", store=store)
    assert ids_of(feedmill.augment_album(train, split="train", store=store)) == ["p0.png"]
    by_name = feedmill.augment_album(source, split="train", columns=["label"], store=store)
    assert ids_of(by_name) == ["p0.png", "p1.png"]


def test_a_csv_without_a_header_does_not_lose_its_first_row(store, folder):
    with pytest.raises(DataError, match=r"needs a header.*p0\.png"):
        feedmill.augment_album(put(folder / "list.csv", "p0.png,cat\np2.png,dog\n"), store=store)


@pytest.mark.parametrize(
    "text",
    [
        "image,x1,y1,x2,y2,label\np0.png,20,4,40,30,dog\n",
        "image,xmin,ymin,xmax,ymax,width,height,label\np0.png,20,4,40,30,20,26,dog\n",
        'image,objects\np0.png,"{""bbox"": [[20, 4, 40, 30]], ""label"": [""dog""]}"\n',
        "image,annotations\np0.png,\"[{'bbox': (20, 4, 40, 30), 'label': 'dog'}]\"\n",
    ],
    ids=["x1", "size of the box", "json", "python"],
)
def test_boxes_in_other_spellings_move_with_the_pixels(store, folder, text):
    artifact = feedmill.augment_album(put(folder / "list.csv", text), box_format="xyxy", crop=32, store=store)
    assert rows_of(artifact, "label", "_boundingBoxes") == [{"label": ["dog"], "_boundingBoxes": [4, 4, 24, 30]}]


def test_a_box_whose_form_is_unknown_is_left_out(store, folder):
    source = put(folder / "list.csv", "image,x,y,w,h,label\np0.png,20,4,20,26,dog\n")
    artifact = feedmill.augment_album(source, crop=32, store=store)
    assert rows_of(artifact) == [{"id": "p0.png", "label": ["dog"]}]
    assert skipped_in(artifact)["values of x, which cannot move with the pixels"] == 1


def test_boxes_that_were_drawn_on_another_size_are_refused(store, folder):
    source = put(folder / "list.csv", "filename,width,height,xmin,ymin,xmax,ymax\np0.png,640,320,10,20,100,120\n")
    with pytest.raises(DataError, match="640"):
        feedmill.augment_album(source, store=store)


@pytest.mark.parametrize("text", ["image_id,label\np2.png,dog\n", "id,label\np2,dog\n", "id_code,label\np2,dog\n"])
def test_kaggles_table_names_its_pictures_by_their_ids(store, tmp_path, text):
    put_pictures(tmp_path / "set/train_images")
    table = put(tmp_path / "set/train.csv", text)
    with pytest.raises(AmbiguousInputError, match="may describe the pictures"):
        feedmill.augment_album(table.parent, store=store)
    artifact = feedmill.augment_album(table, store=store)
    assert [row["label"] for row in rows_of(artifact)] == [["dog"]]
    expected = feedmill.augment_album(tmp_path / "set/train_images/p2.png", store=store)
    assert (pixels_of(artifact) == pixels_of(expected)).all()


def test_numbered_points_are_no_box_and_are_left_out(store, folder):
    source = put(folder / "list.csv", "image,x1,y1,x2,y2,x3,y3,label\np0.png,1,2,3,4,5,6,dog\n")
    assert rows_of(feedmill.augment_album(source, store=store)) == [{"id": "p0.png", "label": ["dog"]}]
