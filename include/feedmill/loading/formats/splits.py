"""Which files of an artifact hold each split."""

from feedmill.loading.dataset import Dataset
from feedmill.loading.formats.scanning import scan_file
from feedmill.loading.settings import Split
from feedmill.runtime.training_set.holdout import holdout_part_names
from feedmill.store.artifact import Artifact


def open_split(artifacts: list[Artifact], split: Split, threads: int | None) -> Dataset:
    """Return the blocks of one split. An artifact that has no holdout adds none to that."""
    return Dataset(artifacts, [_file_names(artifact, split) for artifact in artifacts], scan_file, threads)


def _file_names(artifact: Artifact, split: Split) -> list[str]:
    if split == "holdout":
        return holdout_part_names(artifact)
    return [file.path for file in artifact.manifest.files if file.role == "data"]
