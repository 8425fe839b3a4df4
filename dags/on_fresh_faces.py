"""
### Scheduled on data

Runs whenever `face_training_set` has made a new training set current, and not after a rerun that changed nothing, a
backfill or `airflow tasks test`. Its task counts the rows of each class: put your trainer in its place.
"""

import json
from collections import Counter
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, task

from feedmill_airflow import artifact_asset
from feedmill_airflow.hooks import ArtifactStoreHook

with DAG(
    "on_fresh_faces",
    schedule=artifact_asset("face_ranks") | artifact_asset("sample.face_ranks"),
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    tags=["feedmill", "example"],
    doc_md=__doc__,
):

    @task
    def count_classes(triggering_asset_events: Any = None) -> list[dict[str, Any]]:
        # Several events may have come since the last run, and the newest of an asset counts.
        events = [event for events in triggering_asset_events.values() for event in events]
        newest = {event.asset.name: event.extra for event in sorted(events, key=lambda event: event.timestamp)}
        hook, results = ArtifactStoreHook(), []
        for address, reference in newest.items():
            # An event that a person made in the UI has no reference. The asset's name is then the current version.
            with (
                hook.open(reference or address) as ranks,
                hook.publish(f"{ranks.name}.counts", parents=[ranks]) as counts,
            ):
                classes: Counter[str] = Counter()
                for file in ranks.data_files:
                    with file.open() as rows:
                        classes.update(row.split()[-1] for row in rows)
                (counts.path / "counts.json").write_text(json.dumps(classes))
            results.append(counts.reference)
        return results

    count_classes()
