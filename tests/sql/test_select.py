import json
import os
import signal
import threading
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill
from feedmill.core.workers import cancel_on_sigterm
from feedmill.errors import Cancelled, CheckError, DataError, SettingsError
from feedmill.report.page import artifact_page
from tests.support import contents, rejects_of, rows_of


@pytest.fixture
def select(store, write):
    def select(source, sql, **settings):
        source = write("rows", source) if isinstance(source, str) else source
        return feedmill.select_rows(source, sql=sql, store=store, **settings)

    return select


def test_a_join_over_every_kind_of_file_equals_that_of_pandas(select, write, tmp_path):
    clicks = pd.DataFrame(
        {"n": range(60), "user": [n % 7 for n in range(60)], "item": [f"i{n % 4}" for n in range(60)]}
    )
    users = pd.DataFrame({"user": range(6), "age": [20.5 + n for n in range(6)]})
    write("log/dt=1/a.csv", clicks[:20].to_csv(index=False, sep=";"))
    write("log/dt=2/b.jsonl", clicks[20:40].to_json(orient="records", lines=True))
    write("log/dt=3/c.parquet", clicks[40:].to_parquet(index=False))
    tables = {"users": write("users.tsv", users.to_csv(index=False, sep="\t"))}
    sql = "SELECT * FROM source JOIN users USING (user) WHERE item <> $item ORDER BY n; -- é"
    artifact = select(tmp_path / "log", sql, tables=tables, parameters={"item": "i0"})

    expected = clicks.assign(dt=clicks["n"] // 20 + 1).merge(users).query("item != 'i0'").sort_values("n")
    assert rows_of(artifact) == expected.to_dict("records")
    assert [file.path for file in artifact.manifest.files] == ["part-00000.parquet"]


def test_the_result_has_a_report(select, store):
    assert b"rows_out" in artifact_page(store, select("a\n1\n", "FROM source"))


def test_text_is_a_number_only_if_every_cell_is_a_plain_one(select):
    text = 'zip;count;price;id;"odd "" name"\n007;1;1,5;12345678901234567890;1e5\n12;\\N;NaN;1;2\n'
    assert rows_of(select(text, "FROM source ORDER BY zip", decimal=",")) == [
        {"zip": "007", "count": 1, "price": 1.5, "id": "12345678901234567890", 'odd " name': "1e5"},
        {"zip": "12", "count": None, "price": None, "id": "1", 'odd " name': "2"},
    ]


@pytest.mark.parametrize("text", ["a,b\n1,2\n3\n5,6\n", '{"a": 1}\n{"a": 5}\n{"a": \n'], ids=["csv", "json"])
def test_bad_rows_are_named_and_counted(select, text):
    with pytest.raises(DataError, match="line 3"):
        select(text, "SELECT a FROM source")
    artifact = select(text, "SELECT a FROM source ORDER BY ALL", max_bad_rows=1)
    assert (rows_of(artifact), len(rejects_of(artifact))) == ([{"a": 1}, {"a": 5}], 1)


def test_a_side_table_of_parquet_may_be_empty(select, tmp_path):
    pq.write_table(pa.table({"a": pa.array([], pa.int64())}), tmp_path / "blocked.parquet")
    tables = {"blocked": tmp_path / "blocked.parquet"}
    assert rows_of(select("a\n1\n", "FROM source ANTI JOIN blocked USING (a)", tables=tables)) == [{"a": 1}]


def test_a_parameter_stays_text(select):
    value = "x' OR '1' = '1"
    sql = "SELECT count(*) FILTER (a = $v) AS equal, $v AS v FROM source"
    assert rows_of(select("a\nx\n", sql, parameters={"v": value})) == [{"equal": 0, "v": value}]


def test_a_run_is_reused_until_the_query_a_parameter_or_a_table_changes(select, write):
    source = write("source.csv", "a\n1\n")
    side = write("side.csv", "b\n1\n")

    def version(sql="SELECT a, b, $c AS c FROM source, side", c=1):
        return select(source, sql, tables={"side": side}, parameters={"c": c}).version

    versions = [version(), version(), version(c=2), version("SELECT a, $c AS c FROM source", c=2)]
    side.write_text("b\n22\n")
    versions.append(version("SELECT a, $c AS c FROM source", c=2))
    assert versions[0] == versions[1]
    assert len(set(versions)) == 4


@pytest.mark.parametrize("ending", ["", "ORDER BY k % 3 DESC"])
def test_threads_and_memory_change_no_byte(select, tmp_path, ending):
    pq.write_table(pa.table({"n": range(150_000)}), tmp_path / "n.parquet", row_group_size=20_000)
    sql = f"SELECT n % 50000 AS k, count(*) AS c FROM source GROUP BY k {ending}"
    one = select(tmp_path / "n.parquet", sql, threads=1, memory="100MB", name="one")
    assert contents(one) == contents(select(tmp_path / "n.parquet", sql, threads=4, memory="2GB"))


def test_a_query_reads_no_other_file(select, write):
    other = write("other.csv", "b\n1\n")
    with pytest.raises(SettingsError, match="reads only source and tables"):
        select("a\n1\n", "FROM read_csv($path)", parameters={"path": str(other)})
    names = ["enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions"]
    sql = "SELECT DISTINCT value FROM duckdb_settings() WHERE list_contains($names, name)"
    assert rows_of(select("a\n1\n", sql, parameters={"names": names})) == [{"value": "false"}]


@pytest.mark.parametrize(
    ("sql", "error", "message"),
    [
        ("SELEC 1", SettingsError, "syntax error"),
        ("SELECT 1; SELECT 2", SettingsError, "one SELECT"),
        ("DROP VIEW source", SettingsError, "one SELECT"),
        ("SELECT missing FROM source", SettingsError, "missing"),
        ("SELECT $day", SettingsError, "has the parameters"),
        ("SELECT a, a FROM source", SettingsError, "2 columns the name a"),
        ("SELECT a::INT FROM source", DataError, "Could not convert"),
        ("FROM source WHERE false", DataError, "no rows"),
        ("SELECT list(range) FROM range(100000000)", SettingsError, "Raise memory"),
    ],
)
def test_a_wrong_query_is_explained_and_leaves_nothing(select, store, sql, error, message):
    with pytest.raises(error, match=message):
        select("a\nx\n", sql, memory="60MB")
    assert not store.storage.files("select_rows/versions")


def test_a_join_that_multiplies_rows_is_rejected(select, write):
    source = write("source.csv", "a\n" + "1\n" * 2000)
    sql = "FROM source JOIN side USING (a)"
    select(source, sql, tables={"side": write("side.csv", "a\n1\n")})
    with pytest.raises(CheckError, match="rows_out"):
        select(source, sql, tables={"side": write("side.csv", "a\n" + "1\n" * 20)})


def test_an_endless_query_can_be_stopped(select, caplog):
    class StopOnceRunning:
        @staticmethod
        def filter(record):
            if record.getMessage() == "Running the query.":
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
            return True

    caplog.set_level("INFO")
    caplog.handler.addFilter(StopOnceRunning)
    try:
        with pytest.raises(Cancelled), cancel_on_sigterm():
            select("a\n1\n", "SELECT sum(hash(range)) FROM range(100000000000000)")
    finally:
        caplog.handler.removeFilter(StopOnceRunning)
    assert "feedmill-sql-watch" not in [thread.name for thread in threading.enumerate()]


def test_strings_in_json_stay_as_they_are(select):
    uuid = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    rows = [
        {"user": "ann", "sku": "10-11-12", "seen": [{"id": uuid, "n": 1}]},
        {"user": 17, "sku": "10-11-13", "seen": []},
    ]
    found = rows_of(select("\n".join(map(json.dumps, rows)), "FROM source ORDER BY sku"))
    assert found == [rows[0], rows[1] | {"user": "17"}]
    with pytest.raises(DataError, match='both the keys "User" and "user"'):
        select('{"user": 1}\n{"User": 2}\n', "FROM source")


def test_long_ids_are_not_rounded_to_match_a_day_of_floats(select, write):
    def days(largest):
        columns = {"1": [7.0, None], "2": [largest]}
        return [write(f"{day}.parquet", pd.DataFrame({"id": ids}).to_parquet()) for day, ids in columns.items()]

    assert rows_of(select(days(2**40), "SELECT max(id) AS id FROM source")) == [{"id": 2**40}]
    with pytest.raises(DataError, match="integers that a float would round"):
        select(days(2**53 + 1), "FROM source")


def test_a_day_and_its_text_are_different_parameters(select, write):
    source = write("rows.csv", "a\n1\n")
    for day, kind in ((date(2025, 1, 1), "DATE"), ("2025-01-01", "VARCHAR")):
        assert rows_of(select(source, "SELECT typeof($day) AS kind", parameters={"day": day})) == [{"kind": kind}]
