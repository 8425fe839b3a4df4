"""An operator for each job, and for each change to a store."""

from feedmill_airflow.operators.album import AlbumAugmentOperator
from feedmill_airflow.operators.graph import BuildGraphOperator, DeepwalkSampleOperator, TrainEmbeddingsOperator
from feedmill_airflow.operators.neighbours import FindNeighboursOperator
from feedmill_airflow.operators.params import ParamDictSwapOperator
from feedmill_airflow.operators.prune import PruneOperator
from feedmill_airflow.operators.shuffle import Base64ShuffleOperator
from feedmill_airflow.operators.slots import MultiSlotEncodeOperator
from feedmill_airflow.operators.sql import SelectRowsOperator
from feedmill_airflow.operators.versions import PromoteOperator, RejectOperator, RollbackOperator

__all__ = [
    "AlbumAugmentOperator",
    "Base64ShuffleOperator",
    "BuildGraphOperator",
    "DeepwalkSampleOperator",
    "FindNeighboursOperator",
    "MultiSlotEncodeOperator",
    "ParamDictSwapOperator",
    "PromoteOperator",
    "PruneOperator",
    "RejectOperator",
    "RollbackOperator",
    "SelectRowsOperator",
    "TrainEmbeddingsOperator",
]
