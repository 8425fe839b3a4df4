"""Train a classifier on an album, or on ranks of pictures."""

from typing import Any

from torch import Tensor, nn

import feedmill.torch
from training import fit, start


class Classifier(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, stride=2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, class_count)),
        )

    def forward(self, batch: dict[str, Any]) -> Tensor:
        return self.layers(batch["image"])


if __name__ == "__main__":
    options = start(__doc__, source="shapes", global_batch_size=64)
    pixels: dict[str, Any] = {"resize": 36, "crop": 32, "mean": 127.5, "std": 128, "layout": "chw"}
    training = feedmill.torch.Loader(options.source, options.batch_size, augment=True, **pixels)
    holdout = feedmill.torch.Loader(training.artifacts, options.batch_size, split="holdout", **pixels)
    fit(Classifier(training.cardinalities["label"]), training, holdout, options)
