"""The operator that finds each key's nearest neighbours."""

from typing import Any

from feedmill.neighbours.settings import NeighbourSettings
from feedmill_airflow.operators.base import JobOperator


class FindNeighboursOperator(JobOperator):
    """Finds each key's nearest neighbours in embeddings, an album, a table or files of vectors."""

    settings_class = NeighbourSettings
    ui_color = "#ccece6"

    def __init__(
        self,
        *,
        k: int | str = 20,
        score: str = "cosine",
        of: str | None = None,
        among: str | None = None,
        unseen: bool | str = False,
        key_column: str | int | None = None,
        vector_column: str | int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.k = k
        self.score = score
        self.of = of
        self.among = among
        self.unseen = unseen
        self.key_column = key_column
        self.vector_column = vector_column
