"""The operator that frees a store's space."""

from typing import Any

from feedmill_airflow.hooks import ArtifactStoreHook
from feedmill_airflow.operators.base import StoreOperator, unrendered


class PruneOperator(StoreOperator):
    """Removes old versions and abandoned attempts from a store, and returns how many, and how many bytes.

    :param name: One name, or ``NAME/PARTITION``. Default: all.
    :param keep: How many of the versions that were last current stay.
    :param days: All that was written, or was current, within that many days stays.
    :param partitions_older_than: Also remove whole partitions that have been idle for that many days.
    :param preview: Only log what would go. Airflow has its own use for the name ``dry_run``.
    :param store_conn_id: The store's connection.
    """

    template_fields = ("name", "keep", "days", "partitions_older_than", "preview", "store_conn_id")

    def __init__(
        self,
        *,
        name: str | None = None,
        keep: int | str = 3,
        days: float | str = 7,
        partitions_older_than: float | str | None = None,
        preview: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.keep = keep
        self.days = days
        self.partitions_older_than = partitions_older_than
        self.preview = preview

    def work(self, hook: ArtifactStoreHook) -> dict[str, Any]:
        options = {
            field: unrendered(getattr(self, field)) for field in self.template_fields if field != "store_conn_id"
        }
        outcome = hook.prune(dry_run=options.pop("preview"), **options)
        return outcome | {"removed": len(outcome["removed"])}
