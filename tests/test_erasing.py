"""After the manual's steps, no byte of a person is in the store or the cache, and all others keep their numbers."""

import base64
import gzip
import io
import json
import os
import re
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from PIL import Image

import feedmill
from feedmill.cli import main
from feedmill.errors import CheckError, DataError, MissingError, SettingsError
from feedmill.store.deleting import Deletion
from feedmill.store.vocabulary import StoredVocabulary, load_or_stand_in, read_rows, refuse_conflicting_numbers
from tests.store.counting import counting_requests
from tests.store.support import once_before
from tests.support import publish_text, task_of, versions_in

PERSON = "Marguerite_Quenneville"
PEOPLE = ["Ann", "Bo", PERSON, "Nils", "Zoe"]
SPEC = {"slots": [{"name": "user", "vocabulary": {}}]}
USERS = "clicks.vocabulary.user"


def picture_of(person):
    pixels = np.random.default_rng(list(person.encode())).integers(0, 256, (8, 8, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    return pixels.tobytes(), encoded.getvalue()


def readings_of(data):
    """Yield a file's bytes, and all that decompressing and decoding them gives."""
    yield data
    if data.startswith(b"\x1f\x8b"):
        yield from readings_of(gzip.decompress(data))
    elif data.startswith(b"PAR1"):
        for column in pq.read_table(pa.BufferReader(data)).columns:
            for chunk in column.chunks:
                arrays = [chunk, chunk.dictionary] if pa.types.is_dictionary(chunk.type) else [chunk]
                for buffer in filter(None, (buffer for array in arrays for buffer in array.buffers())):
                    yield from readings_of(buffer.to_pybytes())
    for word in re.findall(rb"[A-Za-z0-9+/]{40,}={0,2}", data):
        with suppress(ValueError):
            yield from readings_of(base64.b64decode(word))
    for start in re.finditer(rb"\x89PNG", data):
        with suppress(OSError):
            yield Image.open(io.BytesIO(data[start.start() :])).tobytes()


def places_of(store, traces):
    """Return the kinds of trace that each name of the store, and the cache, holds."""
    files = {key: store.storage.read(key) for key in store.storage.files("")}
    cached = [path for path in Path(os.environ["FEEDMILL_CACHE"]).rglob("*") if path.is_file()]
    files |= {f"cache/{path}": path.read_bytes() for path in cached}
    found = {}
    for key, data in files.items():
        for reading in [key.encode(), *readings_of(data)]:
            for trace, kind in traces.items():
                if trace in reading:
                    found.setdefault(key.partition("/")[0], set()).add(kind)
    return found


def numbers_in(store, vocabulary):
    return StoredVocabulary(store.history(vocabulary)).numbers


class Pipelines:
    """Three pipelines, whose sources all have the same people."""

    def __init__(self, store, folder):
        self.store = store
        self.folder = folder
        (folder / "photos").mkdir(parents=True)

    def write_sources(self, people):
        for folder in self.folder.glob("photos/*"):
            if folder.name not in people:
                shutil.rmtree(folder)
        for person in people:
            path = self.folder / "photos" / person / "1.png"
            if not path.exists():
                path.parent.mkdir()
                path.write_bytes(picture_of(person)[1])
        bad_row = f"{PERSON},too,many\n" if PERSON in people else ""
        (self.folder / "clicks.csv").write_text("user,n\n" + "".join(f"{person},1\n" for person in people) + bad_row)
        edges = [f"{first}\t{second}\n" for first in people for second in people if first < second]
        (self.folder / "follows.tsv").write_text("source\ttarget\n" + "".join(edges))

    def encode(self, day, **options):
        source = self.folder / "clicks.csv"
        return feedmill.encode_slots(
            source, spec=SPEC, max_bad_rows=1, store=self.store, name="clicks", partition=day, **options
        )

    def run(self, day, mode):
        store = self.store
        album = feedmill.augment_album(self.folder / "photos", image_format="png", store=store, name="faces")
        feedmill.shuffle_base64(album, nranks=2, store=store, name="ranks")
        self.encode(day)
        graph = feedmill.build_graph(self.folder / "follows.tsv", store=store, name="follows")
        walks = feedmill.sample_walks(graph, walk_len=4, walks_per_node=2, store=store, name="walks")
        warm_start = {"init_from": "artifact://vectors"} if mode == "delta" else {}
        vectors = feedmill.train_embeddings(walks, dim=8, store=store, name="vectors", **warm_start)
        feedmill.swap_params(vectors, mode=mode, store=store, name="table")

    def served_vector(self):
        with feedmill.ParamDict(self.store, "table") as table:
            return table[PERSON].tobytes()


def test_the_manuals_steps_leave_no_byte_of_a_person(any_store, tmp_path, monkeypatch):
    store = any_store
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    pipelines = Pipelines(store, tmp_path / "sources")
    pixels, png = picture_of(PERSON)
    traces = {PERSON.encode(): "name", pixels: "picture", png: "picture"}
    for day, (people, mode) in enumerate([(PEOPLE, "base"), ([*PEOPLE, "Uma"], "delta")], 1):
        pipelines.write_sources(people)
        pipelines.run(day, mode)
        traces[pipelines.served_vector()] = "vector"
    pipelines.write_sources([*PEOPLE, "Uma", "Vic"])
    pipelines.encode(3, stage=True)
    with pytest.raises(CheckError):
        pipelines.encode(4, check=lambda *_: "No.")
    feedmill.swap_params(([PERSON], [[7] * 8]), mode="delta", store=store, name="table")
    traces[pipelines.served_vector()] = "vector"
    store.rollback("table")
    store.promote("table")
    pinned = store.pin("ranks")
    publish_text(store, "model", PERSON, parents=[pinned])
    unrelated = [publish_text(store, "unrelated").version for _ in range(2)]
    found = places_of(store, traces)
    assert found["faces"] == found["ranks"] == {"name", "picture"}
    assert found["vectors"] == found["table"] == {"name", "vector"}
    assert {"clicks", "ranks.classes", USERS, "follows"} <= found.keys()
    assert ("cache" in found) == (not store.storage.is_local)
    numbers = {vocabulary: numbers_in(store, vocabulary) for vocabulary in ("ranks.classes", USERS)}

    # 1. The sources.
    pipelines.write_sources([person for person in [*PEOPLE, "Uma", "Yann"] if person != PERSON])
    clean = datetime.now(UTC)
    names = ["faces", "clicks", "follows"]
    # 2. A dry run.
    files = store.storage.files("")
    foreseen = store.erase(names, clean, dry_run=True)
    assert foreseen["vocabularies"] == [USERS, "ranks.classes"]
    assert store.forget(USERS, PERSON, dry_run=True)["numbers"] == [numbers[USERS][PERSON]]
    assert store.storage.files("") == files
    # 3. The vocabularies.
    for vocabulary in foreseen["vocabularies"]:
        assert store.forget(vocabulary, PERSON)["remaining"] == []
    # 4. The jobs.
    pipelines.run(2, "delta")
    # 5. What is left, and why.
    remaining = {(row["name"], row["partition"]): row["why"] for row in store.erase(names, clean)["remaining"]}
    assert remaining.keys() == {("clicks", "1"), ("model", None), ("ranks", None), ("table", None)}
    assert "pinned" in remaining["ranks", None]
    assert "compact=True" in remaining["table", None]
    store.unpin("ranks")
    store.remove("model")
    pipelines.encode(1)
    (tmp_path / "gone.txt").write_text(f"{PERSON}\n")
    feedmill.swap_params([], deletes=tmp_path / "gone.txt", mode="delta", compact=True, store=store, name="table")
    assert store.erase(names, clean)["remaining"] == []

    assert places_of(store, traces) == {}
    for vocabulary, before in numbers.items():
        after = numbers_in(store, vocabulary)
        erased_number = before.pop(PERSON)
        assert before.items() <= after.items()
        assert after["Yann"] == len(before) + 1 != erased_number
    assert versions_in(store, "unrelated") == set(unrelated)
    for row in store.ls():
        store.history(row["name"], row["partition"]).load().verify()


def test_a_held_out_person_leaves_no_signature_and_no_line_among_the_duplicates(store, write, tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "cache"))
    for person in [*PEOPLE, "Uma", "Vic", "Yann"]:
        for name, scene in [("1", person), ("2", f"{person} again"), ("copy", person)]:
            photos = write(f"photos/{person}/{name}.png", picture_of(scene)[1]).parents[1]

    def run():
        settings = {"holdout": 0.63, "holdout_by": "label", "holdout_pairs": 2, "drop_duplicates": "near"}
        album = feedmill.augment_album(photos, image_format="png", **settings, store=store, name="faces")
        return album, feedmill.shuffle_base64(album, store=store, name="ranks")

    album, _ = run()
    pixels, png = picture_of(PERSON)
    file_hash = xxhash.xxh3_64_intdigest(png).to_bytes(8, "little")
    thumbnail = album.read("_signatures.bin").partition(file_hash)[2][:256]
    traces = {PERSON.encode(): "name", pixels: "picture", file_hash: "hash", thumbnail: "thumbnail"}
    assert PERSON.encode() in album.read("_duplicates.jsonl")
    assert places_of(store, traces)["faces"] == set(traces.values())
    numbers = numbers_in(store, "ranks.holdout_classes")

    shutil.rmtree(photos / PERSON)
    clean = datetime.now(UTC)
    assert store.erase("faces", clean, dry_run=True)["vocabularies"] == ["ranks.classes", "ranks.holdout_classes"]
    store.forget("ranks.holdout_classes", PERSON)
    album, _ = run()
    assert store.erase("faces", clean)["remaining"] == []
    assert album.stats["redone_records"] == 0
    assert places_of(store, traces) == {}
    del numbers[PERSON]
    assert numbers.items() <= numbers_in(store, "ranks.holdout_classes").items()


@pytest.fixture
def encode(store, write):
    def encode(users, day, **options):
        source = write(f"{users}.csv", "user\n" + "\n".join(users))
        return feedmill.encode_slots(
            source, **{"spec": SPEC, "store": store, "name": "clicks"} | options, partition=day
        )

    return encode


def decoded(store, artifact):
    """Return what an artifact's ids stand for in the vocabulary that it names."""
    (parent,) = artifact.manifest.parents
    values = read_rows(load_or_stand_in(store.history(USERS), parent.version))["value"].to_pylist()
    ids = feedmill.read_slots(artifact).read_all()["user"].to_pylist()
    return "".join(values[user_id - 3] if len(values[user_id - 3]) == 1 else "?" for (user_id,) in ids)


def test_every_kept_version_is_still_decoded_after_values_are_forgotten(store, encode):
    days = {
        "a?": encode("ax", 1),
        "?b?": encode("xby", 2),
        "c?": encode("cx", 3, stage=True),
        "?d": encode("xd", 4, restart_vocabularies=True),
        "de?": encode("dey", 5),
    }
    lineage = StoredVocabulary(store.history(USERS)).lineage
    for value in "xy":
        assert store.forget(USERS, value)["remaining"] == []
    store.prune(USERS, keep=1, days=0)
    assert {decoded(store, artifact) for artifact in days.values()} == days.keys()
    assert StoredVocabulary(store.history(USERS)).lineage == lineage
    for version in versions_in(store, USERS):
        assert not {"x", "y"} & set(read_rows(store.history(USERS).load(version))["value"].to_pylist())
    with pytest.raises(DataError, match="Run the job again"):
        store.promote("clicks/3")
    assert decoded(store, encode("fe", 6)) == "fe"


def test_forgetting_waits_for_a_version_that_is_in_use(store, encode, capsys):
    encode("ax", 1)
    with store.open(USERS) as opened:
        assert [row["version"] for row in store.forget(USERS, "x")["remaining"]] == [opened.version]
    assert main(["forget", USERS, "x", "--store", store.url]) == 0
    outcome = json.loads(capsys.readouterr().out)
    assert ([row["version"] for row in outcome["removed"]], outcome["remaining"]) == ([opened.version], [])
    assert len(versions_in(store, USERS)) == 1


def test_numbers_past_a_rolled_back_vocabulary_get_another_lineage(store, encode):
    encode("ax", 1)
    later = encode("b", 2)
    lineage = StoredVocabulary(store.history(USERS)).lineage
    store.rollback(USERS)
    store.promote(USERS)
    store.forget(USERS, "x")
    encode("c", 3)
    assert StoredVocabulary(store.history(USERS)).lineage != lineage
    assert decoded(store, later) == "b"


def test_a_value_is_forgotten_in_every_cross_that_has_it(store, write):
    source = write("visits.csv", "user,city\nada,rome\nadam,rome\nbo,ada\nada,oslo\n")
    spec = {"slots": [{"name": "user", "cross": ["user", "city"], "vocabulary": {}}]}
    feedmill.encode_slots(source, spec=spec, store=store, name="clicks")
    before = read_rows(store.show(USERS))["value"].to_pylist()
    kept = before.index("adam\x1frome")
    assert store.forget(USERS, "ada")["numbers"] == [number for number in range(4) if number != kept]
    after = read_rows(store.show(USERS))["value"].to_pylist()
    assert {number: value for number, value in enumerate(after) if "ada" in value} == {kept: "adam\x1frome"}


def test_what_is_made_from_an_old_version_during_an_erase_is_reported(store, monkeypatch):
    old = publish_text(store, "people", PERSON)
    clean = datetime.now(UTC)
    publish_text(store, "people", "nobody")
    models = []

    def train_twice():
        for _ in range(2):
            with store.publish("model", parents=[old]) as draft:
                (draft.path / "weights").write_text(PERSON)
            models.append(draft.version)

    once_before(monkeypatch, Deletion, "__post_init__", train_twice)
    assert {row["version"] for row in store.erase("people", clean)["remaining"]} == set(models)
    assert [row["version"] for row in store.erase("people", clean)["remaining"]] == models[1:]


def test_wrong_arguments_erase_nothing(store, encode):
    encode("ax", 1)
    files = store.storage.files("")
    for wrong in (
        lambda: store.erase("clicks", "yesterday"),
        lambda: store.erase("clicks", "2999-01-01"),
        lambda: store.erase(["clicks", "clucks"], "2025-01-01"),
        lambda: store.erase("", "2025-01-01"),
        lambda: store.forget(USERS, ""),
        lambda: store.forget(USERS, 17),
        lambda: store.forget("clicks", "x"),
    ):
        with pytest.raises((SettingsError, MissingError)):
            wrong()
    assert store.storage.files("") == files
    assert main(["erase", "clicks", "--before", "2025-01-01T00:00:00Z", "--store", store.url]) == 0


def test_sources_whose_numbers_disagree_are_refused(store, encode):
    first = encode("a", 1)
    tested = encode("ab", 2, store=feedmill.Store(store.url, task_of(test=True)))
    later = encode("ac", 3)
    current = store.resolve("clicks/1") + store.resolve("clicks/3")
    with counting_requests() as requests:
        refuse_conflicting_numbers(current)
    assert not requests
    refuse_conflicting_numbers([first, tested])
    refuse_conflicting_numbers([first, later])
    for never_current in (tested, feedmill.Artifact.load(tested.uri)):
        with pytest.raises(DataError, match="cannot be mixed"):
            refuse_conflicting_numbers([*current, never_current])
