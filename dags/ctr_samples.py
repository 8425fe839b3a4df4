"""
### Click-through training samples

Encodes the click logs of the day before the run's date into that day's partition of `ctr_slots`. Then shuffles the
last days together into `ctr_ranks`: a file of Paddle's MultiSlot text for each rank, with its `data_feed.proto`.
A day that is missing inside the window is an error: backfill it.

To schedule it on your own data: `airflow variables set ctr_samples_source '/data/clicks/{day}'`.
Until then it reads a sample, and its artifacts' names start with `sample.`.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG, CronTriggerTimetable, Param

from feedmill_airflow.operators import Base64ShuffleOperator, MultiSlotEncodeOperator
from feedmill_airflow.templates import LAST_DAY, DataSource, count_param, recent_days

CLICKS = DataSource("ctr_samples_source", sample=Path(__file__).parents[1] / "include/samples/clicks.tsv")
SLOTS = CLICKS.name_expression("ctr_slots")

with DAG(
    "ctr_samples",
    # With a data interval, a run's date would lie a day back, and any manual run would outrank the next night's.
    schedule=CronTriggerTimetable("@daily", timezone="UTC"),
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    default_args={"retries": 3, "retry_delay": timedelta(minutes=10), "execution_timeout": timedelta(hours=3)},
    tags=["feedmill", "ctr"],
    doc_md=__doc__,
    user_defined_macros={"recent_days": recent_days},
    params={
        "source": CLICKS.param("Click logs of the day"),
        "spec": Param(
            None,
            type=["null", "string"],
            title="Spec",
            description="A YAML file. Default: the Variable ctr_samples_spec, or else criteo.",
        ),
        "window_days": count_param(7, "Days in the training set", "The last days that are shuffled together.", 3660),
        "nranks": count_param(4, "Ranks of the trainer", "Each rank gets a file with the same number of rows.", 65536),
    },
):
    day = MultiSlotEncodeOperator(
        task_id="encode_slots",
        source=CLICKS.template,
        spec="{{ params.spec or var.value.get('ctr_samples_spec', 'criteo') }}",
        name=CLICKS.name("ctr_slots"),
        partition=f"{{{{ {LAST_DAY} }}}}",
    )
    day >> Base64ShuffleOperator(
        task_id="shuffle_window",
        source=f"{{{{ recent_days({SLOTS}, {LAST_DAY}, params.window_days, task.store_conn_id) }}}}",
        name=CLICKS.name("ctr_ranks"),
        nranks="{{ params.nranks }}",
    )
