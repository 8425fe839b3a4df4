"""Starting from earlier vectors: which ones may be used, and what they have learnt from."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from feedmill.compute.arrays import BoolArray, Float32Array, Int32Array
from feedmill.errors import DataError, SettingsError
from feedmill.graph.edge_sets import Arcs, EdgeSet
from feedmill.graph.files import HELD_OUT_EDGES, SEEN_EDGES
from feedmill.graph.ids.node_index import NodeIndex
from feedmill.graph.settings import EmbeddingSettings
from feedmill.runtime.context import Context, Run
from feedmill.runtime.embedding_files import read_vectors
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact

log = logging.getLogger(__name__)


def plan_warm_start(settings: EmbeddingSettings, context: Context) -> bool:
    """Resolve ``init_from``, and return whether there are vectors to start from.

    A nightly job may name itself there. It then starts afresh where it cannot go on, as it would else fail for ever.
    """
    if settings.init_from is None:
        return False
    names_itself = _names_itself(settings, context)
    if names_itself and context.current_at_start is None:
        log.info("%s has no current version yet, so this first one starts from random vectors.", settings.init_from)
        context.inputs.add_value("init_from", None)
        return False
    earlier = context.inputs.add_source("init_from", settings.init_from).artifact("embeddings")
    _require_good_start(earlier, settings, context)
    if earlier.stats["dim"] == settings.dim:
        return True
    mismatch = f"dim is {settings.dim}, but the vectors of {earlier} have {earlier.stats['dim']} values."
    if not names_itself:
        raise SettingsError(mismatch)
    log.warning("%s So this version starts from random vectors.", mismatch)
    return False


@dataclass(frozen=True)
class WarmStart:
    """The earlier embeddings that a model has started from."""

    #: Each node's row there, or -1.
    earlier_rows: Int32Array
    #: All edges of the earlier graph. None if it is not known what the vectors have learnt from.
    seen: EdgeSet | None
    #: Those among them that neither these vectors have learnt from, nor the ones that they started from.
    held_out: EdgeSet | None

    @classmethod
    def carry_over(
        cls, run: Run, settings: EmbeddingSettings, ids: pa.Array, inputs: Float32Array, outputs: Float32Array
    ) -> Self | None:
        """Start the nodes that have an earlier vector from it. Returns None if a nightly job finds no such node."""
        earlier = run.inputs["init_from"].artifact("embeddings")
        earlier_rows = np.full(len(ids), -1, np.int32)
        index = NodeIndex(ids)
        first_row = 0
        for earlier_ids, earlier_vectors in read_vectors(earlier):
            run.workers.raise_if_cancelled()
            found = index.find_ids(earlier_ids)
            known = np.flatnonzero(found >= 0)
            nodes = found[known]
            vectors = earlier_vectors[known]
            # The random start stays on top, as two equal rows could not learn to differ.
            inputs[nodes, : settings.dim] += vectors
            outputs[nodes, : settings.dim] = vectors
            earlier_rows[nodes] = first_row + known
            first_row += len(found)

        if earlier_rows.max() < 0:
            if not _names_itself(settings, run):
                raise DataError(f"{earlier} has none of the walks' ids. Leave init_from out to start afresh.")
            log.warning("%s has none of the walks' ids, so this version starts from random vectors.", earlier)
            return None
        if earlier.details.get("ready_made"):
            return cls(earlier_rows, None, None)
        check = run.workers.raise_if_cancelled
        seen = EdgeSet.stored_in(earlier, SEEN_EDGES, check)
        return cls(earlier_rows, seen, EdgeSet.stored_in(earlier, HELD_OUT_EDGES, check))

    def may_have_learnt(self, arcs: Arcs) -> BoolArray:
        """Return which arcs the earlier vectors may have been trained on, in either direction."""
        earlier_arcs = arcs.renumbered(self.earlier_rows)
        is_learnt = earlier_arcs.have_both_ends
        if self.seen is None:
            return is_learnt
        forwards = earlier_arcs.take(is_learnt)
        backwards = forwards.reversed()
        was_trained = self.seen.has(forwards) | self.seen.has(backwards)
        if self.held_out is not None:
            was_trained &= ~(self.held_out.has(forwards) | self.held_out.has(backwards))
        is_learnt[np.flatnonzero(is_learnt)] = was_trained
        return is_learnt


def _names_itself(settings: EmbeddingSettings, context: Context) -> bool:
    own_address = context.name if context.partition is None else f"{context.name}/{context.partition}"
    return bool(settings.init_from == f"{SCHEME}{own_address}")


def _require_good_start(earlier: Artifact, settings: EmbeddingSettings, context: Context) -> None:
    """Raise SettingsError if ``init_from`` would let a version that is not good shape one that becomes current.

    A name always gives its current version. But a reference, as the last run has left it, or a uri can be of any.
    """
    published = context.store.history(earlier.name, earlier.partition).find(earlier.version)
    if published is None or published.status in ("current", "past"):
        return
    is_refused = published.status in ("rejected", "rolled_back")
    if not is_refused and earlier.name != context.name:
        return  # Another task has staged it for this one, as it could any source.
    if context.store.history(context.name, context.partition).would_become_current(
        context.store.producer, settings.stage
    ):
        raise SettingsError(
            f"init_from is {earlier}, whose status is {published.status}. Promote it, or leave out its version, "
            "so that training goes on from the current one."
        )
