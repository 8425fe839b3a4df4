"""Train a model of clicks on the slots that make_data.py has prepared."""

from typing import Any

import torch
from torch import Tensor, nn

import feedmill.torch
from training import fit, start

SPARSE_SLOTS = ("user", "item", "tags")
DIMENSIONS = 8


class ClickModel(nn.Module):
    def __init__(self, cardinalities: dict[str, int]) -> None:
        super().__init__()
        tables = [nn.EmbeddingBag(cardinalities[slot], DIMENSIONS, include_last_offset=True) for slot in SPARSE_SLOTS]
        self.tables = nn.ModuleList(tables)
        self.layers = nn.Sequential(nn.Linear(len(tables) * DIMENSIONS + 1, 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, batch: dict[str, Any]) -> Tensor:
        # A sparse slot is (values, offsets), just as an EmbeddingBag takes it.
        embedded = [table(*batch[slot]) for slot, table in zip(SPARSE_SLOTS, self.tables, strict=True)]
        return self.layers(torch.cat([*embedded, batch["price"]], dim=1))


if __name__ == "__main__":
    options = start(__doc__, source="clicks", global_batch_size=256)
    training = feedmill.torch.Loader(options.source, options.batch_size)
    holdout = feedmill.torch.Loader(training.artifacts, options.batch_size, split="holdout")
    fit(ClickModel(training.cardinalities), training, holdout, options)
