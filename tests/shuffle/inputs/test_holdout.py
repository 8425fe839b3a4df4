import itertools

import pytest
from scipy.stats import binomtest

import feedmill
from feedmill.errors import DataError, SettingsError
from tests.shuffle.rows import held_lines, label_first, random_rows, shuffle
from tests.support import SAMPLES, lines_of, run_sharded


def labels_of(lines):
    return {int(line.split()[1]) for line in lines}


def test_the_holdout_is_that_fraction_unpadded_and_no_row_is_lost(store, write):
    rows = random_rows(20_001, longest=30)
    artifact = shuffle(write("rows", label_first(rows)), store, nranks=7, holdout=0.1)
    held = held_lines(artifact)
    assert binomtest(len(held), len(rows), 0.1).pvalue > 0.001
    assert sorted([*held, *set(lines_of(artifact))]) == sorted(b"\t".join(row) for row in rows)
    assert (artifact.stats["holdout_rows"], artifact.stats["rows"]) == (len(held), len(rows) - len(held))
    assert len(lines_of(artifact)) == 7 * artifact.stats["rows_per_rank"]


def test_a_row_stays_in_its_split_whatever_the_seed_the_other_rows_its_label_or_its_spelling(store, write):
    rows = random_rows(2000)

    def held_bodies(text, **settings):
        return {line.split()[0] for line in held_lines(shuffle(write("rows", text), store, **settings))}

    first = held_bodies(label_first(rows[:1000]), holdout=0.2)
    respelt = b"".join(b"%s\t99\r\n" % body.replace(b"+", b"-") for body, _ in reversed(rows))
    grown = held_bodies(respelt, holdout=0.2, seed=5, nranks=3)
    assert grown & {body for body, _ in rows[:1000]} == first
    assert grown < held_bodies(respelt, holdout=0.3)


def test_the_splits_of_some_rows_are_fixed_for_good(store, write):
    lines = write("lines", "".join(f"row number {number}\n" for number in range(20)))
    held = held_lines(shuffle(lines, store, layout="lines", holdout=0.3))
    assert sorted(int(line.split()[2]) for line in held) == [2, 3, 10, 17, 18]
    rows = write("rows", "".join(f"{number}\tQUJD\n" for number in range(20)))
    assert labels_of(held_lines(shuffle(rows, store, holdout=0.3, holdout_by="label"))) == {2, 3, 10, 17}


def test_whole_classes_are_held_out(store, write):
    rows = random_rows(3000, classes=500)
    rows += [(b"QUJD", b"00" + label) for _, label in rows[:500]]
    artifact = shuffle(write("rows", label_first(rows)), store, holdout=0.2, holdout_by="label")
    held = labels_of(held_lines(artifact))
    trained = labels_of(lines_of(artifact))
    assert not held & trained
    assert binomtest(len(held), 500, 0.2).pvalue > 0.001
    assert (artifact.stats["holdout_classes"], artifact.stats["classes"]) == (len(held), len(trained))
    assert artifact.stats["max_label"] == 499


def test_reshuffling_keeps_the_holdout_unless_another_is_asked_for(store, write):
    source = write("rows", label_first(random_rows(500)))
    first = shuffle(source, store, nranks=8, holdout=0.2)
    again = shuffle(shuffle(first, store, name="again", nranks=3, seed=1), store, name="again")
    assert sorted(held_lines(again)) == sorted(held_lines(first))
    assert sorted(lines_of(again)) == sorted(set(lines_of(first)))
    smaller = shuffle(first, store, name="again", holdout=0.1)
    assert sorted(held_lines(smaller)) == sorted(held_lines(shuffle(source, store, holdout=0.1)))
    assert smaller.stats["rows_in"] == 500
    assert sorted(lines_of(shuffle(first.path / "_holdout", store, name="held"))) == sorted(held_lines(first))


@pytest.mark.parametrize("shards", [None, 3])
def test_reshuffling_small_files_of_multislot_rows_trains_on_no_held_out_row(store, shards):
    slots = feedmill.encode_slots(SAMPLES / "clicks.tsv", spec="criteo", store=store)
    first = shuffle(slots, store, name="first", holdout=0.25, nranks=2)
    if shards is None:
        again = shuffle(first, store)
    else:
        again = run_sharded(feedmill.shuffle_base64, shards, source=first, store=store)
    assert len(held_lines(first)) == 40
    assert sorted(held_lines(again)) == sorted(held_lines(first))
    assert sorted(lines_of(again)) == sorted(lines_of(first))


@pytest.mark.parametrize("rows_per_day", [30, 20_000], ids=["files that share a block", "large files"])
def test_rows_keep_their_splits_when_several_shuffles_and_new_rows_are_mixed(store, write, rows_per_day):
    def rows_of_day(day):
        return write(day, "".join(f"{number} {day}\n" for number in range(rows_per_day)))

    settings = {"layout": "lines", "nranks": 2, "remainder": "uneven"}
    monday, tuesday = (shuffle(rows_of_day(day), store, name=day, holdout=0.4, **settings) for day in ("mon", "tue"))
    new_rows = rows_of_day("wed")
    held = held_lines(monday) + held_lines(tuesday)
    trained = lines_of(monday) + lines_of(tuesday) + new_rows.read_bytes().splitlines()
    for sources in itertools.permutations([monday, tuesday, new_rows]):
        mixed = shuffle(sources, store, **settings)
        assert sorted(held_lines(mixed)) == sorted(held)
        assert sorted(lines_of(mixed)) == sorted(trained)


def test_a_holdout_that_cannot_work_is_refused(store, write):
    source = write("rows", "1\tQUJD\n")
    with pytest.raises(DataError, match="leaves none to train on"):
        shuffle(source, store, holdout=0.999999)
    with pytest.raises(SettingsError, match="holdout"):
        shuffle(source, store, holdout=10)
    with pytest.raises(SettingsError, match="no labels"):
        shuffle(source, store, layout="lines", holdout=0.1, holdout_by="label")


def test_new_rows_do_not_bring_held_out_classes_into_training(store, write):
    holdout = {"holdout": 0.3, "holdout_by": "label"}
    rows = random_rows(400, classes=20)
    earlier = shuffle(write("old", label_first(rows[:200])), store, name="earlier", **holdout)
    sources = [write("new", label_first(rows[200:])), earlier]
    with pytest.raises(SettingsError, match=r'Set holdout=0\.3 and holdout_by="label"'):
        shuffle(sources, store)
    mixed = shuffle(sources, store, **holdout)
    assert labels_of(held_lines(mixed)) == labels_of(held_lines(earlier))
    assert labels_of(lines_of(mixed)) == labels_of(lines_of(earlier))
