"""Adds the Report tab to Airflow's UI. Every task process loads this module, so it imports little."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin


async def report_app(scope: Any, receive: Any, send: Any) -> None:
    """An ASGI application that loads the real one at its first request, and so only in the API server."""
    from feedmill_airflow.report.app import app

    await app(scope, receive, send)


class FeedmillPlugin(AirflowPlugin):
    name = "feedmill"
    fastapi_apps = [{"name": "feedmill reports", "app": report_app, "url_prefix": "/feedmill"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Report",
            "destination": "task_instance",
            "url_route": "feedmill-report",
            # Relative, so that it also works where Airflow is served under a path.
            "href": "feedmill/dags/{DAG_ID}/report?run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}",
            # Unlike a list of operators' names, this also matches their subclasses.
            "applies_to": {"task.template_fields": ["store_conn_id"]},
        }
    ]
