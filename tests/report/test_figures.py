"""Each family's figures, against what the artifact really holds."""

import base64
import io
import json
import re

import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageColor
from scipy.spatial.distance import cdist

import feedmill
from tests.album.support import encoded, noise
from tests.report.pages import report_of
from tests.support import SAMPLES, lines_of

# Markup, a formula that matplotlib would refuse, and letters that its font lacks.
AWKWARD = ["<i>x</i>", r"$\frac$", "猫 & 犬"]


def is_near(picture, point, colour):
    return np.abs(np.subtract(picture.getpixel(point), ImageColor.getrgb(colour))).max() < 60


@pytest.mark.parametrize(
    ("box", "landmark", "settings"),
    [
        ([40, 20, 120, 80], [160, 50], {"box_format": "xyxy"}),
        ([40, 20, 80, 60], [160, 50], {"box_format": "xywh", "image_format": "png"}),
        ([0.2, 0.2, 0.6, 0.8], [0.8, 0.5], {"box_format": "xyxy_fraction", "layout": "chw", "mean": 120, "std": 60}),
        ([0.2, 0.2, 0.4, 0.6], [0.8, 0.5], {"box_format": "xywh_fraction", "image_format": "jpeg"}),
    ],
)
def test_a_contact_sheet_has_boxes_and_landmarks_where_they_are(store, write, box, landmark, settings):
    record = {"image": "photo.png", "label": AWKWARD, "_boundingBoxes": box, "_landmarks": landmark}
    album = write("album/7.json", json.dumps(record)).parent
    Image.new("RGB", (200, 100), "navy").save(album / "photo.png")
    sheet = report_of(store, feedmill.augment_album(album, store=store, resize="100x50", **settings))["Contact sheet"]
    (picture,) = sheet.pictures
    assert picture.size == (256, 128)
    assert sheet.texts["figcaption"] == [f"7: {', '.join(AWKWARD)}"]
    assert all(is_near(picture, edge, "#00ff66") for edge in [(52, 64), (152, 64), (100, 26), (100, 101)])
    assert is_near(picture, (205, 64), "#ffee00")
    assert all(is_near(picture, elsewhere, "navy") for elsewhere in [(100, 64), (20, 64), (175, 64), (100, 115)])


def test_each_box_has_its_label_and_classes_are_counted(store, write):
    boxes = [[20, 10, 60, 50], [100, 50, 180, 90], [120, 20, 150, 40]]
    for number, labels in enumerate([AWKWARD, AWKWARD[1:], [AWKWARD[2]] * 2]):
        record = {"image": "photo.png", "label": labels, "_boundingBoxes": np.ravel(boxes[: len(labels)]).tolist()}
        album = write(f"album/{number}.json", json.dumps(record)).parent
    Image.new("RGB", (256, 128), "navy").save(album / "photo.png")
    settings = {"box_format": "xyxy", "store": store}
    page = report_of(store, feedmill.augment_album(album, **settings))
    assert page["Contact sheet"].texts["text"] == [*AWKWARD, *AWKWARD[1:], *[AWKWARD[2]] * 2]
    assert re.findall(r'<text x="(\d+)" y="(\d+)" dx', page.html)[:3] == [(str(x), str(y)) for x, y, *_ in boxes]
    assert "i" not in page.tags

    counts = [["Class", "Training"], [AWKWARD[2], "4"], [AWKWARD[1], "2"], [AWKWARD[0], "1"]]
    assert page["Class counts"].rows == counts
    without_pictures = report_of(store, feedmill.augment_album(album, copies=3, image_format="none", **settings))
    assert without_pictures["Class counts"].rows == counts
    assert "Contact sheet" not in without_pictures.sections


@pytest.mark.parametrize("image_format", ["raw", "png"])
def test_an_albums_samples_come_from_all_of_it(store, write, image_format):
    for number in range(480):
        write(f"album/{number // 60}/{number:03d}.png", encoded(noise(16, 16, number % 470)))
    album = write("album/README", "").parent
    artifact = feedmill.augment_album(
        album, crop=16, copies=2, holdout=0.2, drop_duplicates="exact", image_format=image_format, store=store
    )
    page = report_of(store, artifact)
    captions = page["Contact sheet"].texts["figcaption"]
    assert {caption[0] for caption in captions} == set("01234567")
    assert {"copy 1" in caption for caption in captions} == {True, False}
    assert len(page["Holdout"].pictures) == 6
    assert sum(int(row[2]) for row in page["Class counts"].rows[1:]) == artifact.stats["holdout_rows"]
    assert page["Duplicates"].rows[1:] == [[f"7/{470 + number}.png", f"0/{number:03d}.png"] for number in range(10)]


def test_shuffled_pictures_keep_their_labels_names(store, write, tmp_path):
    colours = dict(zip(AWKWARD, ["red", "lime", "blue"], strict=True))
    for number, label in enumerate([*AWKWARD, *AWKWARD[:2], AWKWARD[0]]):
        write(f"album/{number}.json", json.dumps({"image": f"{number}.png", "label": [label]}))
        Image.new("RGB", (16, 16), colours[label]).save(tmp_path / f"album/{number}.png")
    album = feedmill.augment_album(tmp_path / "album", store=store, image_format="jpeg")
    page = report_of(store, feedmill.shuffle_base64(album, store=store, nranks=4))
    assert page["Class balance"].texts["text"][:3] == AWKWARD
    assert re.findall(r"“(.+?)”, with (\d)", page["Class balance"].caption) == [(AWKWARD[0], "3"), (AWKWARD[2], "1")]
    assert page["Rank balance"].caption == "Rows in each: 2. Repeated as padding: 2. Dropped: 0."
    shown = list(zip(page["Sample pictures"].pictures, page["Sample pictures"].texts["figcaption"], strict=True))
    assert len(shown) == 8
    assert all(is_near(picture, (9, 9), colours[label]) for picture, label in shown)
    assert "i" not in page.tags


def test_rows_that_are_not_pictures_are_counted_or_shown_as_text(store, write):
    png = io.BytesIO()
    Image.new("P", (4, 4)).save(png, "PNG")
    mixed = write("mixed", base64.b64encode(png.getvalue()) + b"\t5\nQUJD\t6\n")
    figure = report_of(store, feedmill.shuffle_base64(mixed, store=store))["Sample pictures"]
    assert figure.texts["figcaption"] == ["5"]
    assert figure.caption == "Of the first 2 rows, 1 could not be decoded."
    many = write("many", "".join(f"QUJD\t{row % 300}\n" for row in range(700)))
    ranks = feedmill.shuffle_base64(many, store=store, nranks=70)
    page = report_of(store, ranks)
    assert page["Class balance"].caption.startswith("300 classes.")
    assert page["Sample rows"].rows == [[line.decode()] for line in lines_of(ranks)[:5]]


def test_slots_show_their_fill_rates_ranges_and_first_row(store):
    rows = [line.split("\t") for line in (SAMPLES / "clicks.tsv").read_text().splitlines()]
    slots = feedmill.encode_slots(SAMPLES / "clicks.tsv", store=store, spec="criteo")
    page = report_of(store, slots)
    names = re.findall(r'name: "(\w+)"', (slots.path / "data_feed.proto").read_text())[-28:]
    shown = dict(page["A sample row"].rows[1:])
    assert list(shown) == [row[0] for row in page["Slots"].rows[1:]] == names
    assert " ".join(f"{len(values.split())} {values}" for values in shown.values()) == lines_of(slots)[0].decode()
    assert page["Slots"].rows[1][2:6] == ["100%", "1", "0", "1"]
    assert page.tiles["Rows out"][0] == str(len(rows))


def test_a_sample_row_is_read_from_a_gzipped_part_with_instance_ids(store, write):
    spec = {"columns": ["user", "click", "ad"], "slots": [{"name": "ad"}]}
    slots = feedmill.encode_slots(write("log", "ann\t1\t77\n"), store=store, spec=spec, instance_id="user", gzip=True)
    assert report_of(store, slots)["A sample row"].rows[1:] == [["instance id", "ann"], ["ad", "77"]]


def test_a_graph_its_walks_and_their_embeddings(store, tmp_path):
    known = nx.DiGraph(list(nx.gnm_random_graph(200, 500, seed=0, directed=True).edges))
    nx.write_edgelist(known, tmp_path / "edges", data=False)
    degrees = [degree for _, degree in known.out_degree]
    graph = feedmill.build_graph(tmp_path / "edges", store=store, directed=True)
    caption = report_of(store, graph)["Degree distribution"].caption
    assert list(map(int, re.findall(r"\d+", caption))) == [len(known), max(degrees), degrees.count(0)]

    walks = feedmill.sample_walks(graph, store=store, walk_len=4)
    walked = pq.read_table(walks.uri)["walk"].to_pylist()
    page = report_of(store, walks)
    whole = float(page["Walk lengths"].caption.partition("%")[0])
    assert whole == pytest.approx(100 * np.mean([len(walk) == 5 for walk in walked]), abs=0.06)
    assert f"visit {len({node for walk in walked for node in walk})} of {len(known)}" in page["Coverage"].caption

    embeddings = feedmill.train_embeddings(walks, store=store, dim=8)
    table = pq.read_table(embeddings.uri).to_pydict()
    keys = list(map(str, table["key"]))
    distances = cdist(table["vector"], table["vector"], "cosine")
    page = report_of(store, embeddings)
    assert "svg" in page["Loss"].texts
    assert "edges that it was trained on" in page["Link prediction"].caption
    assert len(page["Nearest neighbours"].rows[1:]) == 6
    for key, listed in page["Nearest neighbours"].rows[1:]:
        from_key = distances[keys.index(key)]
        shown = [from_key[keys.index(other)] for other in re.findall(r"(\w+) \(", listed)]
        assert shown == pytest.approx(np.sort(from_key)[1:5], abs=1e-5)


def test_link_prediction_over_the_nights(store):
    graph = feedmill.build_graph(SAMPLES / "edges.tsv", holdout=0.1, store=store)
    walks = feedmill.sample_walks(graph, walks_per_node=2, store=store)
    nights = [feedmill.train_embeddings(walks, dim=8, seed=seed, store=store) for seed in range(3)]
    page = report_of(store, nights[-1])
    header, *rows = page["Link prediction"].rows
    shown = [(row[1], float(row[header.index("Popularity's AUC")]), float(row[header.index("AUC")])) for row in rows]
    scores = [(night.stats["popularity_auc"], night.stats["link_auc"]) for night in reversed(nights)]
    assert shown == [("held out", round(popularity, 3), round(auc, 3)) for popularity, auc in scores]
    assert "svg" in page["recall_at_20 over the series"].texts


def test_a_table_lists_what_each_version_did_to_its_keys(store, write):
    feedmill.swap_params(write("monday", "1 3 4\n2 3 4\n3 3 4\n4 3 4\n"), store=store)
    page = report_of(store, feedmill.swap_params(write("tuesday", "1 3 4\n2 4 3\n3 0 5\n8 5 0\n9 5 0\n"), store=store))
    assert [row[1:] for row in page["Keys by version"].rows] == [
        ["Mode", "Keys", "Added", "Changed", "Removed"],
        ["base", "5", "2", "2", "1"],
        ["base", "4", "4", "0", "0"],
    ]
    assert page["Vector norms"].caption.startswith("The median is 5,")
