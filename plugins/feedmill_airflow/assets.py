"""Artifacts as Airflow assets."""

from airflow.sdk import Asset, AssetAlias

from feedmill.errors import SettingsError


def artifact_asset(name: str) -> Asset:
    """Return the asset that gets an event whenever a task moves the current version of a name, or of a partition of it.

    The event's ``extra`` is the reference of the version that became current.
    """
    if not name or set(name) & set("/@{"):
        # A DAG that was scheduled on it would wait for ever.
        raise SettingsError(f"An asset is an artifact's bare name, with no partition, version or template: {name!r}.")
    # The prefix keeps a name such as "graph" from clashing with an asset that the deployment already has.
    # For a scheme without x-, Airflow loads every provider to look for its rules, which slows a DAG file's parsing.
    return Asset(name=f"artifact://{name}", uri=f"x-artifact://{name}", group="feedmill")


def task_alias(dag_id: str, task_id: str) -> AssetAlias:
    """Return the outlet through which a task sends its events. With an asset as its outlet, each run sends one."""
    return AssetAlias(f"feedmill:{dag_id}.{task_id}", group="feedmill")
