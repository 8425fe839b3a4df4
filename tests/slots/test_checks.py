"""A bad day of clicks is stopped, and a healthy one is not."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.store.store import find_artifact
from tests.simulation import SHORT_AND_WHOLE_YEAR, false_alarms, healthy_year
from tests.slots import click_logs
from tests.slots.click_logs import SLOTS, Clicks, as_tsv, click_log
from tests.support import run_sharded

DAYS = list(healthy_year(days=16))
PRICE_SLOTS = [
    {"name": "scaled", "type": "float", "fill": 0, "columns": ["price"], "standardise": True},
    {"name": "logged", "type": "float", "fill": 0, "columns": ["price"], "clip": [0, 50], "log1p": True},
    {"name": "bucket", "columns": ["price"], "buckets": [5, 20, 80], "pad": 9},
    {"name": "crossed", "cross": [{"column": "price", "buckets": [20]}, "month"], "hash": {}, "pad": 1},
    {"name": "wide", "type": "float", "fill": 0, "columns": ["time", "price"]},
]
PRICES = ["price", "scaled", "logged", "bucket", "crossed.price", "wide.price"]
SPEC = {"slots": SLOTS + PRICE_SLOTS}


def encode_day(folder, day, columns=None, **settings):
    source = folder / "clicks.tsv"
    source.write_text(as_tsv(click_log(day) if columns is None else columns))
    if "generator" not in settings:
        settings.setdefault("spec", SPEC)
    return feedmill.encode_slots(source, store=folder / "store", partition=str(day.date), threads=1, **settings)


def failures(run, *arguments, **settings):
    """Return the names of the statistics that stop a run."""
    with pytest.raises(feedmill.CheckError) as stopped:
        run(*arguments, **settings)
    rejected = find_artifact(stopped.value.reference, None)
    return {check.name for check in rejected.manifest.checks if check.status == "failed"}


def values_of(artifact):
    return {check.name: check.value for check in artifact.manifest.checks}


@pytest.fixture(scope="module")
def healthy_days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    for day in DAYS[:5]:
        encode_day(folder, day)
    return folder


@pytest.fixture
def folder(healthy_days, tmp_path):
    """Holds a store with five healthy days."""
    return shutil.copytree(healthy_days, tmp_path / "copy")


@pytest.mark.parametrize("days", SHORT_AND_WHOLE_YEAR)
def test_healthy_days_give_at_most_one_false_alarm(tmp_path, days):
    def run_day(day):
        encode_day(tmp_path, day, click_log(day, rows=2000), spec={"slots": SLOTS})

    assert len(alarms := false_alarms(run_day, healthy_year(days=days))) <= 1, alarms


BAD_DAYS = {
    click_logs.a_tenth: {"rows_in"},
    click_logs.twice: {"doubled_share"},
    click_logs.no_clicks: {"label.mean"},
    click_logs.mostly_null: {f"{name}.fill_rate" for name in PRICES},
    click_logs.in_cents: {f"{name}.mean" for name in PRICES},
    click_logs.in_hundreds: {f"{name}.mean" for name in PRICES},
    click_logs.new_id_format: {"user.new_rate"},
}


@pytest.mark.parametrize("spoil", BAD_DAYS)
def test_a_bad_day_is_stopped_and_the_next_healthy_one_passes(folder, spoil):
    assert failures(encode_day, folder, DAYS[5], spoil(click_log(DAYS[5]))) >= BAD_DAYS[spoil]
    encode_day(folder, DAYS[6])


@pytest.mark.parametrize(
    ("spoil", "pattern"),
    [
        (click_logs.no_clicks, "label.mean"),
        (click_logs.mostly_null, "*.fill_rate"),
        (click_logs.twice, "doubled_share"),
    ],
)
def test_one_rule_waives_one_change(folder, spoil, pattern):
    encode_day(folder, DAYS[5], spoil(click_log(DAYS[5])), expect={pattern: "any"})


@pytest.mark.parametrize(
    ("price", "bad_days"),
    [
        (
            "plain",
            [click_logs.a_tenth, click_logs.twice, click_logs.no_clicks, click_logs.mostly_null, click_logs.in_cents],
        ),
        ("log", [click_logs.in_cents]),
        ("buckets", [click_logs.in_cents]),
    ],
)
def test_a_generators_bad_days_are_stopped(tmp_path, price, bad_days):
    settings = {"generator": Clicks, "generator_args": {"price": price}}
    for day in DAYS[: 6 if price == "plain" else 1]:
        encode_day(tmp_path, day, **settings)
    for spoil in bad_days:
        expected = {
            name for name in BAD_DAYS[spoil] if name.partition(".")[0] in ("rows_in", "doubled_share", "label", "price")
        }
        assert failures(encode_day, tmp_path, DAYS[6], spoil(click_log(DAYS[6])), **settings) >= expected


def test_one_place_in_a_generators_dense_slot_is_judged_by_itself(tmp_path):
    encode_day(tmp_path, DAYS[0], generator=Clicks)
    columns = click_log(DAYS[1])
    columns["revenue"] *= 100
    assert "numbers.1.mean" in failures(encode_day, tmp_path, DAYS[1], columns, generator=Clicks)


def test_after_an_edit_of_the_spec_only_unchanged_slots_are_compared(folder):
    slots = [{**slot, "divide_by": 100} if slot["name"] == "price" else slot for slot in SLOTS]
    cents = click_logs.in_cents(click_log(DAYS[5]))
    assert failures(encode_day, folder, DAYS[5], click_logs.no_clicks(cents), spec={"slots": slots}) == {"label.mean"}
    encode_day(folder, DAYS[5], cents, spec={"slots": slots})


def test_a_restarted_vocabulary_is_young_again(folder):
    encode_day(folder, DAYS[5], click_logs.new_id_format(click_log(DAYS[5])), restart_vocabularies=True)
    encode_day(folder, DAYS[6], click_logs.new_id_format(click_log(DAYS[6])))


@pytest.fixture
def encode_column(tmp_path):
    """Encodes a day of the one column ``x``, beside a row number that keeps the rows distinct."""

    def encode(day, values, **slot):
        columns = {"row": np.arange(len(values)), "x": np.asarray(values)}
        return encode_day(tmp_path, DAYS[day], columns, spec={"slots": [{"name": "x", **slot}]})

    return encode


def test_a_second_day_may_have_all_new_users_but_not_in_a_new_format(encode_column):
    users = np.random.default_rng(0).zipf(1.3, 2000) % 5000
    encode_column(0, users, vocabulary={})
    assert failures(encode_column, 1, np.char.add("u-", users.astype(str)), vocabulary={}) == {"x.new_format_rate"}
    values = values_of(encode_column(1, users + 10**6, vocabulary={}))
    assert (values["x.new_rate"], values["x.new_format_rate"]) == (1, 0)


def test_a_few_campaigns_may_all_be_replaced(encode_column):
    for day, first in enumerate([0, 0, 0, 8]):
        encode_column(day, np.arange(1200) % 8 + first, vocabulary={})


@pytest.mark.parametrize("slot", [{}, {"hash": {}}, {"vocabulary": {}}], ids=str)
def test_a_placeholder_for_every_id_is_stopped(encode_column, slot):
    encode_column(0, np.arange(1200) % 300 + 1, **slot)
    assert failures(encode_column, 1, np.ones(1200, int), **slot) == {"x.distinct"}


def test_one_quiet_day_in_the_baseline_does_not_let_a_day_with_no_clicks_through(encode_column):
    def labels(clicks):
        return (np.arange(2000) < clicks).astype(int)

    encode_column(0, labels(7), dense=True)
    encode_column(1, labels(13), dense=True)
    assert failures(encode_column, 2, labels(0), dense=True) == {"x.mean"}
    encode_column(2, labels(0)[:1200], dense=True)  # Chance can take six clicks away.
    encode_column(3, labels(0), dense=True)


def test_a_young_counter_may_rise_but_not_a_hundredfold(encode_column):
    encode_column(0, np.arange(1200), type="float")
    assert "x.mean" in failures(encode_column, 1, np.arange(1200) * 100, type="float")
    encode_column(1, np.arange(1200, 6000), type="float")


def test_an_export_that_was_written_three_times_is_stopped(tmp_path):
    encode_day(tmp_path, DAYS[0])
    thrice = {name: np.tile(values, 3) for name, values in click_log(DAYS[1]).items()}
    assert "doubled_share" in failures(encode_day, tmp_path, DAYS[1], thrice)


def test_a_first_day_that_ran_twice_does_not_stop_the_second(tmp_path):
    def with_many_users(day):
        return click_log(day) | {
            "user": np.random.default_rng(day.number).integers(15_000, size=len(click_log(day)["user"]))
        }

    for day in (DAYS[0], DAYS[0], DAYS[1]):
        encode_day(tmp_path, day, with_many_users(day), reuse=False)


def test_ids_in_a_new_format_are_stopped_under_freeze(folder):
    encode_day(folder, DAYS[5], freeze=True)
    bad = click_logs.new_id_format(click_log(DAYS[6]))
    assert failures(encode_day, folder, DAYS[6], bad, freeze=True) == {"user.new_rate", "user.distinct"}


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_a_log_whose_rows_repeat_is_stopped_only_if_written_twice(tmp_path, suffix):
    def run(day, rows, copies=1):
        rng = np.random.default_rng(day)
        columns = {
            "item": np.tile(rng.zipf(1.5, rows) % 900 + 1, copies),
            "page": np.tile(rng.integers(1, 6, rows), copies),
        }
        source = tmp_path / f"rows.{suffix}"
        source.write_text(as_tsv(columns)) if suffix == "tsv" else pq.write_table(pa.table(columns), source)
        spec = {"slots": [{"name": "item"}, {"name": "page"}]}
        return feedmill.encode_slots(source, spec=spec, store=tmp_path / "store", partition=f"2025-01-0{day}")

    assert values_of(run(1, 20_000))["repeated_share"] > 0.8
    assert failures(run, 2, 20_000, copies=2) == {"doubled_share"}
    run(2, 40_000)


def test_small_inputs_are_never_stopped_by_a_statistic(tmp_path):
    for day, spoil in zip(DAYS, [dict, dict, *BAD_DAYS], strict=False):
        columns = click_log(day, rows=300)
        encode_day(tmp_path, day, spoil(columns | {"coupon": columns["item"]}))


def test_a_slot_that_no_row_fills_fails_at_any_size_unless_waived(job):
    text = "a\tb\n1\t\n2\t\n"
    slots = {"name": "a"}, {"name": "b", "pad": 1}
    assert failures(job, text, *slots) == {"b.fill_rate"}
    assert job(text, *slots, expect={"b.fill_rate": "any"}).stats["rows_out"] == 2


def test_the_statistics_are_those_of_the_columns_as_read(tmp_path):
    encode_day(tmp_path, DAYS[0], first := click_log(DAYS[0]))
    columns = click_log(DAYS[1])
    columns["price"] = np.minimum(columns["price"], 500)
    values = values_of(encode_day(tmp_path, DAYS[1], columns))
    for name, column in [("label", "label"), ("numbers.time", "time"), *((name, "price") for name in PRICES)]:
        assert values[f"{name}.fill_rate"] == pytest.approx(1 - np.isnan(columns[column]).mean())
        assert values[f"{name}.mean"] == pytest.approx(np.nanmean(columns[column]))
        assert values[f"{name}.std"] == pytest.approx(np.nanstd(columns[column]), rel=1e-3)
    assert values["user.new_rate"] == pytest.approx(1 - np.isin(columns["user"], first["user"]).mean())


@pytest.mark.parametrize("settings", [{"spec": SPEC}, {"generator": Clicks}], ids=["spec", "generator"])
def test_the_statistics_are_equal_for_any_threads_and_shards(store, write, settings):
    source = write("rows.tsv", as_tsv(click_logs.twice(click_log(DAYS[0], rows=25_000))))
    single = feedmill.encode_slots(source, store=store, name="single", threads=1, **settings)
    sharded = run_sharded(feedmill.encode_slots, 3, source=source, store=store, threads=2, **settings)
    assert values_of(sharded) == values_of(single)
    assert values_of(single)["doubled_share"] == 1
