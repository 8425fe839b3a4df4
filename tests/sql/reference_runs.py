"""Small runs that pin the output of select_rows. See tests/reference_outputs.py."""

import feedmill
from tests.support import SAMPLES


def grouped(folder, store):
    sql = "SELECT column14, count(*) AS seen, max(column2) AS most FROM source GROUP BY ALL ORDER BY seen DESC"
    return feedmill.select_rows(SAMPLES / "clicks.tsv", sql=sql, header=False, store=store)


RUNS = {"select_rows": {"grouped": grouped}}
