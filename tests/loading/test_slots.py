import numpy as np
import pytest

import feedmill
from feedmill.errors import DamagedError, DataError, SettingsError
from feedmill.runtime import line_blocks
from tests.loading.support import click_row, clicks, real_rows, rows_of_epoch
from tests.support import SAMPLES, flip_a_bit, publish_text

FORMS = {"text": {}, "gzip": {"gzip": True}, "arrow": {"format": "arrow"}}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("batch_size", [7, 300])
def test_each_row_comes_once_with_its_own_values(store, form, batch_size):
    loader = feedmill.Loader(clicks(store, range(1000), instance_id="key", **FORMS[form]), batch_size)
    rows = rows_of_epoch(loader)
    assert [row["row"] for row in rows] != list(range(1000))
    assert sorted(rows, key=lambda row: row["row"]) == [
        {"instance_id": f"k{number}", **click_row(number), "row": number, "padding": False} for number in range(1000)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_of_many_blocks_equals_what_read_slots_gives(store, write, form):
    source = write("clicks.tsv", (SAMPLES / "clicks.tsv").read_text() * 60)
    artifact = feedmill.encode_slots(source, spec="criteo", store=store, **FORMS[form])
    table = feedmill.read_slots(artifact).read_all()
    for batch in feedmill.Loader(artifact, 4096):
        expected = table.take(batch["row"]).combine_chunks()
        assert np.array_equal(batch["dense_feature"].ravel(), expected["dense_feature"].chunk(0).flatten())
        assert np.array_equal(batch["C26"].values, expected["C26"].chunk(0).flatten())
        assert np.array_equal(batch["C26"].offsets, np.arange(len(expected) + 1))


def test_a_batch_has_the_types_that_a_trainer_needs_and_owns_its_memory(store):
    loader = feedmill.Loader(clicks(store, range(10), format="arrow"), 4, shuffle=False)
    first = next(iter(loader))
    assert (first["number"].dtype, first["number"].shape, first["pair"].dtype) == (np.int64, (4, 1), np.float32)
    assert [array.dtype for array in (*first["ids"], *first["weights"])] == [np.int64, np.int64, np.float32, np.int64]
    first["ids"].values[:] = 0
    assert next(iter(loader))["ids"].values[1] == 7


def test_an_id_of_64_bits_keeps_them_and_a_slot_may_be_named_row(store, write):
    source = write("ids.csv", f"row\n{2**64 - 1}\n")
    artifact = feedmill.encode_slots(source, spec={"slots": [{"name": "row"}]}, store=store)
    (batch,) = feedmill.Loader(artifact, 1)
    assert (batch["row_"].values.view(np.uint64).tolist(), batch["row"].tolist()) == ([2**64 - 1], [0])


def test_a_range_of_days_may_mix_text_and_arrow(store):
    for day, form in enumerate(FORMS.values()):
        clicks(store, range(300 * day, 300 * day + 300), partition=f"2025-01-0{day + 1}", **form)
    loader = feedmill.Loader("artifact://clicks/2025-01-01..2025-01-03", 128, store=store)
    batches = list(loader)
    assert (len(loader), len(batches), loader.row_count) == (8, 8, 900)
    assert all(np.array_equal(batch["number"][:, 0], batch["row"]) for batch in batches)
    assert all(set(batch["row"] // 300) == {0, 1, 2} for batch in batches[:-1])


@pytest.mark.parametrize(("row_count", "nranks"), [(1001, 4), (9, 16)])
def test_a_shuffles_padding_is_left_out_and_its_holdout_is_a_split(store, monkeypatch, row_count, nranks):
    monkeypatch.setattr(line_blocks, "BLOCK_BYTES", 500)
    ranks = feedmill.shuffle_base64(clicks(store, range(row_count)), store=store, nranks=nranks, holdout=0.3)
    training, holdout = (rows_of_epoch(feedmill.Loader(ranks, 50, split=split)) for split in ("train", "holdout"))
    assert ranks.stats["padded_rows"] > 0
    assert (len(training), len(holdout)) == (ranks.stats["rows"], ranks.stats["holdout_rows"])
    assert sorted(row["number"][0] for row in training + holdout) == list(range(row_count))


def test_padding_is_marked_and_repeats_a_real_row(store):
    artifact = clicks(store, range(17))
    last = [list(feedmill.Loader(artifact, 4, rank=rank, world_size=4))[-1] for rank in range(4)]
    assert [batch["padding"].tolist() for batch in last] == [[True], [True], [True], [False]]
    assert all(batch["number"][0, 0] == batch["row"][0] for batch in last)
    assert len([row for batch in last for row in real_rows(batch)]) == 1


def test_cardinalities_cover_every_id_that_the_spec_can_make(store, write):
    slots = [
        {"name": "user", "hash": {"modulus": 1000}},
        {"name": "item", "vocabulary": {}},
        {"name": "age", "buckets": [18, 65]},
        {"name": "shop", "pad": 40},
        {"name": "clicked", "dense": True},
        {"name": "price", "type": "float"},
    ]
    for day, items in (("1", "abc"), ("2", "de"), ("3", "a")):
        rows = "".join(f"ann,{item},20,{day},1,2.5\n" for item in items)
        source = write(f"{day}.csv", f"user,item,age,shop,clicked,price\n{rows}")
        feedmill.encode_slots(source, spec={"slots": slots}, store=store, name="clicks", partition=day)
    expected = {"user": 1001, "item": 3 + 5, "age": 4, "shop": 41, "clicked": 2}
    assert feedmill.Loader("clicks/1", 1, store=store).cardinalities == expected | {"item": 3 + 3}
    assert feedmill.Loader("clicks/3", 1, store=store).cardinalities == expected
    ranks = feedmill.shuffle_base64("artifact://clicks/1..2", store=store)
    assert feedmill.Loader(ranks, 1).cardinalities == expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("damage", [lambda path: flip_a_bit(path, 40), lambda path: path.write_bytes(b"1 2\n"), None])
def test_a_damaged_block_is_never_given(store, form, damage):
    artifact = clicks(store, range(100), **FORMS[form])
    loader = feedmill.Loader(artifact, 10)
    damage(artifact.data_files[0]) if damage else artifact.data_files[0].unlink()
    with pytest.raises(DamagedError, match=r"part-00000\S* (has changed|is missing)"):
        list(loader)


def test_the_version_stays_while_the_loader_lives(store):
    clicks(store, range(10))
    loader = feedmill.Loader("clicks", 4, store=store)
    clicks(store, range(50, 70))
    store.prune(keep=1, days=0)
    assert sorted(row["number"][0] for row in rows_of_epoch(loader)) == list(range(10))


def test_sources_that_cannot_be_loaded_say_why(store, write):
    artifact = clicks(store, range(10))
    other = feedmill.encode_slots(write("x.csv", "x\n1\n"), spec={"slots": [{"name": "x"}]}, store=store)
    lines = feedmill.shuffle_base64(write("lines.txt", "a\nb\n"), layout="lines", store=store)
    for source, cause in [
        ([artifact, other], "do not mean the same"),
        (lines, "a shuffle of plain lines"),
        (publish_text(store, "notes"), "is of kind"),
    ]:
        with pytest.raises(DataError, match=cause):
            feedmill.Loader(source, 4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0"),
        ({"split": "val"}, "holdout"),
        ({"split": "holdout"}, "has no holdout"),
        ({"crop": 5}, "no setting crop"),
        ({"batch_size": 11, "drop_last": True}, "leaves no batch"),
    ],
)
def test_wrong_settings_are_refused_at_once(store, settings, cause):
    with pytest.raises(SettingsError, match=cause):
        feedmill.Loader(clicks(store, range(10)), **{"batch_size": 4} | settings)
