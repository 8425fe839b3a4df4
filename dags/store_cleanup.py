"""
### Clean the store up

Removes old versions and the leftovers of killed tasks. It never removes what was written or current in the last
days, what is pinned or in use, or a file that feedmill did not write. Partitions go only if you give an age for them.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Param

from feedmill_airflow.operators import PruneOperator
from feedmill_airflow.templates import count_param

with DAG(
    "store_cleanup",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5), "execution_timeout": timedelta(hours=2)},
    tags=["feedmill", "store"],
    doc_md=__doc__,
    params={
        "name": Param(None, type=["null", "string"], title="Artifact", description="Default: every name."),
        "keep": count_param(3, "Versions to keep", "Those that were last current, however old.", 1_000_000),
        "days": Param(
            7,
            type="number",
            minimum=0,
            title="Days to keep",
            description="All that is newer stays. Allow for the longest job and the slowest approval.",
        ),
        "partitions_older_than": Param(
            None,
            type=["null", "number"],
            minimum=0,
            title="Days after which a partition goes",
            description="Counted from its last publish. Default: partitions stay.",
        ),
        "dry_run": Param(False, type="boolean", title="Dry run", description="Only log what would go."),
    },
):
    PruneOperator(
        task_id="prune",
        name="{{ params.name }}",
        keep="{{ params.keep }}",
        days="{{ params.days }}",
        partitions_older_than="{{ params.partitions_older_than }}",
        preview="{{ params.dry_run }}",
    )
