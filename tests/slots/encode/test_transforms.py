"""Timestamps, the ends of lists, lists of structs and down-sampling."""

import json
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import feedmill
from feedmill.errors import DataError, SettingsError

WEIGHT = {"name": "weight", "type": "float", "columns": ["clicked"], "keep_negatives": 0.25}


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe"])
def test_a_timestamp_has_the_same_parts_in_any_unit_or_format(encode, tmp_path, zone):
    rng = random.Random(0)
    clock_changes = 1741503600, 1743865200
    seconds = [rng.randrange(10**8, 4 * 10**9) for _ in range(200)]
    seconds += [change + step for change in clock_changes for step in (-1, 0, 1799, 1800)]
    times = [datetime.fromtimestamp(second, UTC) + timedelta(microseconds=999_999) for second in seconds]
    columns = [
        *(pa.array([second * scale + scale - 1 for second in seconds]) for scale in (1, 10**3, 10**6, 10**9)),
        pa.array([second + 0.5 for second in seconds]),
        pa.array(times, pa.timestamp("ns")),
        pa.array(times, pa.timestamp("us", "Asia/Kolkata")),
        pa.array([time.astimezone(ZoneInfo("America/St_Johns")).isoformat() for time in times]),
        *(pa.array([time.strftime(form) for time in times]) for form in ("%F %H:%MZ", "%F %T UTC", "%FT%T+00")),
    ]
    names = [f"at{number}" for number in range(len(columns))]
    pq.write_table(pa.table(columns, names), tmp_path / "times.parquet")
    slots = [{"name": part, "columns": names, "time": part, "time_zone": zone} for part in ("hour", "weekday")]

    local = [time.astimezone(ZoneInfo(zone)) for time in times]
    expected = [[[str(time.hour + 1)] * len(names), [str(time.isoweekday())] * len(names)] for time in local]
    assert encode(tmp_path / "times.parquet", *slots) == expected


def test_a_date_has_its_weekday_in_any_zone(job, encode):
    slot = {"name": "at", "time": "weekday", "time_zone": "America/Los_Angeles"}
    assert encode("at\n2024-02-29\n", slot) == [[["4"]]]
    assert encode("at\n2024-02-29\n", slot | {"type": "float"}, name="floats") == [[["3"]]]
    assert job("at\n2024-02-29\n", slot).details["cardinalities"] == {"at": 8}


@pytest.mark.parametrize(
    "cell",
    [
        "2025-02-29 10:00",
        "2025-01-31",
        "2025-01-31T24:00",
        "2025-01-31 10:00 CET",
        "2025-01-31 10:00:0",
        "20250131",
        "-1",
    ],
)
def test_what_is_no_timestamp_is_a_bad_row(encode, cell):
    with pytest.raises(DataError, match="line 3: slot at: expected a time"):
        encode(f"at\tother\n1738315800\t1\n{cell}\t1\n", {"name": "at", "time": "hour"})


def test_the_last_items_of_a_list_can_be_kept(encode):
    slot = {"name": "ids", "split": "|", "max_length": 2, "keep": "last", "pad": 9}
    assert encode("ids,x\n1|2|3||4|,0\n5,0\n,0\n", slot) == [[["3", "4"]], [["5"]], [["9"]]]


def test_a_field_of_a_list_of_structs_is_a_list(encode, write, tmp_path):
    seen = [{"item": 1, "shop": {"id": 5}}, None, {"item": None, "shop": {"id": 6}}, {"item": 2, "shop": None}]
    rows = [{"user": {"Seen": each}} for each in (seen, None, [], seen[:1])]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    slots = [{"name": f"user.seen.{field}", "pad": 9} for field in ("item", "shop.id")]
    expected = [[["1", "2"], ["5", "6"]], [["9"], ["9"]], [["9"], ["9"]], [["1"], ["5"]]]
    assert encode(tmp_path / "rows.parquet", *slots) == expected
    assert encode(write("rows.jsonl", "\n".join(map(json.dumps, rows))), *slots) == expected


def test_negatives_are_sampled_by_row_and_weighted(job):
    text = "key,clicked\n" + "".join(f"k{number},{int(number % 10 == 0)}\n" for number in range(400))
    artifact = job(text, {"name": "clicked", "dense": True}, WEIGHT, instance_id="key", holdout=0.25)
    rows = [
        row
        for split in ("train", "holdout")
        for row in feedmill.read_slots(artifact, split=split).read_all().to_pylist()
    ]

    sampled = [number for number in range(400) if xxhash.xxh64_intdigest(f"samplek{number}".encode()) < 2**62]
    expected = {f"k{number}": [4] for number in sampled} | {f"k{number}": [1] for number in range(0, 400, 10)}
    assert {row["instance_id"]: row["weight"] for row in rows} == expected
    assert artifact.stats["dropped_negatives"] == 400 - len(expected)


def test_a_request_needs_no_weight_and_is_not_sampled(job):
    text = "x,clicked\n" + "".join(f"{number},0\n" for number in range(1, 50))
    batch = feedmill.SlotEncoder(job(text, {"name": "x"}, WEIGHT)).encode({"x": list(range(1, 50))})
    assert {name: slot.values.tolist() for name, slot in batch.items()} == {"x": list(range(1, 50))}


@pytest.mark.parametrize(
    ("slot", "message"),
    [
        ({"time": "hour", "time_zone": "Oslo"}, "expected a time_zone"),
        ({"time_zone": "UTC"}, "time_zone needs time"),
        ({"time": "hour", "hash": {}}, "takes no hash"),
        ({"time": "weekday", "pad": 7}, "Use pad: 8"),
        ({"keep": "last"}, "keep needs max_length"),
        ({"quantiles": 4, "log1p": True}, "no arithmetic"),
        ({"quantiles": 4, "type": "float"}, "gives ids"),
        ({"cross": [{"column": "x", "quantiles": 4}, "x"], "vocabulary": {}}, "needs hash"),
        ({"keep_negatives": 0.5}, "needs type: float"),
    ],
)
def test_a_wrong_transform_is_refused(job, slot, message):
    with pytest.raises(SettingsError, match=message):
        job("x\n1\n", {"name": "x", **slot})
