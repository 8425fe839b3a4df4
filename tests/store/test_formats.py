"""A store of each format that was ever released must open, whole, and take new versions."""

import base64
import io
import tarfile

import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedmill
from feedmill.errors import DamagedError, NotCurrentError
from feedmill.report.page import artifact_page
from feedmill.store.formats import FORMAT, MANIFEST, encode
from tests.store.make_format_fixture import COLOURS, FOLDER, SPEC, album_of, source
from tests.support import contents, lines_of, publish_text, rows_of, task_of


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, tmp_path):
    with tarfile.open(FOLDER / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return feedmill.Store(tmp_path / "store")


def test_every_version_is_whole_and_has_a_report(old):
    versions = []
    for name in {row["name"] for row in old.ls()} - {"decided"}:
        versions += old.ls(name)
    assert len(versions) == 15
    for found in versions:
        artifact = old.history(found["name"], found["partition"]).load(found["version"]).verify()
        assert artifact.version.encode() in artifact_page(old, artifact)


@pytest.mark.parametrize("old", [1], indirect=True)
def test_its_manifests_have_no_roles_and_no_code(old):
    assert [record.role for record in old.show("graph").manifest.inputs] == [None]
    assert [parent.role for parent in old.show("walks").manifest.parents] == [None]
    assert old.show("graph").manifest.code == {}


def test_its_log_keeps_its_meaning(old):
    assert contents(old.verify("files")) == {"data": b"served"}
    assert [version["status"] for version in old.ls("files")] == ["current", "rolled_back", "staged"]
    with pytest.raises(NotCurrentError):
        publish_text(old, "files")
    old.promote("files")
    assert publish_text(feedmill.Store(old.url, task_of(day=2)), "files").not_current == "superseded"


def test_its_bases_are_told_from_its_deltas(old):
    assert [version["mode"] for version in old.ls("table")] == ["base", "delta"]


def test_a_slot_encoder_gives_the_values_of_its_slots(old):
    artifact = old.show("slots/2025-01-01")
    (stored,) = feedmill.Loader(artifact, 100, shuffle=False)
    cities = old.show("slots.vocabulary.city")
    names = pq.read_table(cities.data_files)["value"].to_pylist()
    rows = [{"city": names[number - 3], "price": 1} for number in stored["city"].values]
    assert feedmill.SlotEncoder(artifact).encode(rows)["city"].values.tolist() == stored["city"].values.tolist()


def test_its_vocabularies_stay_while_its_versions_need_them(old):
    old_days = old.show("slots/2025-01-01")
    clicks = source("later", "city,price\nbern,2\n")
    feedmill.encode_slots(clicks, spec=SPEC, store=old, name="slots", partition="2025-01-02")
    old.prune(keep=1, days=0)
    for parent in old_days.manifest.parents:
        old.verify(f"{parent.name}@{parent.version}")


@pytest.mark.parametrize("old", range(2, FORMAT + 1), indirect=True)
def test_its_index_its_pin_and_its_rejection_keep_their_meaning(old):
    assert old.storage.names("decided/index")
    for number in range(1, 8):
        old.storage.remove([f"decided/log/{number:010d}.json"])
    pinned, rejected, current = old.ls("decided")
    assert (pinned["pinned"], rejected["reason"], current["status"]) == (True, "why", "current")
    old.prune("decided", keep=1, days=0)
    assert old.ls("decided") == [pinned, current]


def test_its_table_is_served_and_takes_a_delta(old):
    table = feedmill.ParamDict(old, "table")
    assert table.get([1, 2, 99], slots=1)[0].tolist() == [[-1, -1], [0, 0], [99, 0.5]]
    feedmill.swap_params(([2], [1], [[7, 7]]), mode="delta", store=old, name="table")
    old.prune(keep=1, days=0)
    table.refresh()
    assert table.get([1, 2, 99], slots=1)[0].tolist() == [[-1, -1], [7, 7], [99, 0.5]]


def test_its_graph_walks_and_vectors_are_read(old):
    walks = feedmill.sample_walks("artifact://graph", walk_len=2, walks_per_node=1, store=old)
    assert rows_of(walks) == rows_of(old.show("walks"))

    reader = feedmill.SkipGramReader("artifact://walks", win_size=1, store=old)
    pairs = set()
    for centres, contexts in reader:
        for centre, context in zip(centres[:, 0, 0], contexts[:, 0, 0], strict=True):
            pairs.add("".join(reader.ids[[centre, context]]))
    assert pairs == {"ab", "ba", "bc", "cb"}

    vectors = feedmill.train_embeddings("artifact://walks", dim=2, init_from="artifact://vectors", store=old)
    assert vectors.stats["vectors"] == 3


def test_its_vocabulary_and_mean_stay(old):
    assert feedmill.read_slots(old.show("slots/2025-01-01")).read_all().to_pydict() == {
        "city": [[3], [4], [3], [3]],
        "price": [[-1], [1], [-1], [1]],
    }
    clicks = source("later", "city,price\nbern,2\noslo,4\n")
    later = feedmill.encode_slots(clicks, spec=SPEC, store=old, name="slots", partition="2025-01-02")
    assert lines_of(later) == [b"1 5 1 0", b"1 4 1 2"]
    assert feedmill.shuffle_base64("artifact://slots/2025-01-01..2025-01-02", store=old).stats["rows"] == 6


def colours_by_class(ranks):
    colours = {}
    for line in lines_of(ranks):
        body, label = line.split(b"\t")
        picture = Image.open(io.BytesIO(base64.b64decode(body)))
        colours[int(label)] = tuple(np.asarray(picture)[0, 0])
    return colours


def test_its_pictures_and_class_numbers_stay(old):
    assert [row["image"][:3] for row in rows_of(old.show("pixels"))] == list(map(list, COLOURS.values()))
    grown = feedmill.augment_album(album_of("grown", {"amber": (9, 9, 0)} | COLOURS), image_format="png", store=old)
    old_classes = {0: COLOURS["blue"], 1: COLOURS["red"]}
    assert colours_by_class(old.show("ranks")) == old_classes
    assert colours_by_class(feedmill.shuffle_base64(grown, store=old, name="ranks")) == old_classes | {2: (9, 9, 0)}


def test_a_manifest_that_names_a_file_outside_its_version_is_refused(store):
    artifact = publish_text(store, "name")
    fields = msgspec.to_builtins(artifact.manifest)
    fields["files"][0]["path"] = "../../log/0000000001.json"
    (artifact.path / MANIFEST).write_bytes(encode(fields))
    with pytest.raises(DamagedError, match="outside its version"):
        store.show("name")
