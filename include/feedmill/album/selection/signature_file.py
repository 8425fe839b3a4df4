"""The side file with each record's signature, from which a rerun takes those of the unchanged records."""

from pathlib import Path

import numpy as np

from feedmill.album.inputs.scanned import ScannedPart
from feedmill.compute.arrays import Array
from feedmill.runtime.training_set.signatures import SIGNATURE
from feedmill.store.artifact import Artifact

#: Each record's ``SIGNED_RECORD``, end to end.
SIGNATURES = "_signatures.bin"
SIGNED_RECORD = np.dtype([("fingerprint", "<u8"), ("splits", np.uint8), ("signature", SIGNATURE)])


def map_signatures(path: Path) -> Array:
    return np.memmap(path, SIGNED_RECORD, "r")


class PreviousSignatures:
    """The signatures of an earlier version."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact  # Its files stay in the cache while it lives.
        self._signed = map_signatures(artifact.file(SIGNATURES))
        self._order = np.argsort(self._signed["fingerprint"])
        self._fingerprints = self._signed["fingerprint"][self._order]

    def of(self, part: ScannedPart) -> Array:
        """Return the ``SIGNED_RECORD`` of each record of a part, or zeros for one that is new or has changed."""
        wanted = np.frombuffer(part.fingerprints, np.uint64)
        places = self._fingerprints.searchsorted(wanted).clip(max=len(self._order) - 1)
        signed = np.array(self._signed[self._order[places]])
        signed[self._fingerprints[places] != wanted] = np.zeros((), SIGNED_RECORD)
        return signed


def unsigned_positions(signed: Array) -> list[int]:
    """Return which records have no signature. One that was bad is among them, as it need not be bad any more."""
    return np.flatnonzero(signed["signature"]["file_hash"] == 0).tolist()
