import pyarrow as pa
import pyarrow.parquet as pq

import feedmill
from tests.support import lines_of, rejects_of


class Rows(feedmill.MultiSlotDataGenerator):
    def generate_sample(self, row):
        return lambda: [[("day", [row["day"]]), ("seen", [each["item"] for each in row["seen"]])]]


def test_a_generator_gets_a_tables_rows_as_dicts(store, tmp_path):
    rows = [{"day": 1, "seen": [{"item": 5}, {"item": 6}]}, {"day": 1, "seen": None}, {"day": 2, "seen": [{"item": 7}]}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path / "rows", partition_cols=["day"])
    artifact = feedmill.encode_slots(tmp_path / "rows", generator=Rows, store=store, threads=1, max_bad_rows=1)
    assert lines_of(artifact) == [b"1 1 2 5 6", b"1 2 1 7"]
    assert [(reject["line"], reject["cause"].count("TypeError")) for reject in rejects_of(artifact)] == [(2, 1)]
