"""The loop of both trainers. It runs under torchrun on any count of ranks, and resumes from its checkpoint."""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy

import feedmill.torch

STEPS_BETWEEN_CHECKPOINTS = 10


def start(description: str | None, source: str, global_batch_size: int) -> argparse.Namespace:
    """Read the command line, and join the other ranks."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("source", nargs="?", default=source, help="an artifact that has a holdout")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, default=Path(f"{source}.pt"))
    parser.add_argument("--init-method", help="how the ranks find each other, as in torch.distributed")
    options = parser.parse_args()

    rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", options.init_method, rank=rank, world_size=world_size)
    torch.manual_seed(0)
    options.batch_size = global_batch_size // world_size
    return options


def fit(
    model: torch.nn.Module, training: feedmill.torch.Loader, holdout: feedmill.torch.Loader, options: argparse.Namespace
) -> None:
    """Train a model that turns a batch into a score for each class."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": training}
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        report(f"resumed in epoch {saved['loader']['epoch']} at step {saved['loader']['step']} of {len(training)}")

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for epoch in range(training.epoch, options.epochs):
        training.set_epoch(epoch)
        for count, batch in enumerate(training, 1):
            losses = cross_entropy(parallel(batch), batch["label"].flatten(), reduction="none")
            optimizer.zero_grad()
            (losses[~batch["padding"]].sum() / options.batch_size).backward()
            optimizer.step()
            if count % STEPS_BETWEEN_CHECKPOINTS == 0:
                save(parts, options.checkpoint)
        save(parts, options.checkpoint)
        rows, loss, right = evaluate(model, holdout)
        report(f"epoch {epoch}: loss {loss / rows:.4f} and accuracy {right / rows:.4f} on {rows:.0f} held-out rows")
    dist.destroy_process_group()


def evaluate(model: torch.nn.Module, holdout: feedmill.torch.Loader) -> list[float]:
    """Return the count of rows, their total loss and how many are right, over all ranks. Padding does not count."""
    totals = torch.zeros(3)
    with torch.no_grad():
        for batch in holdout:
            is_real = ~batch["padding"]
            scores = model(batch)[is_real]
            labels = batch["label"].flatten()[is_real]
            right = (scores.argmax(1) == labels).sum()
            totals += torch.tensor([len(labels), cross_entropy(scores, labels, reduction="sum"), right])
    dist.all_reduce(totals)
    return totals.tolist()


def save(parts: dict[str, Any], path: Path) -> None:
    """Write a checkpoint, whole or not at all. All ranks have the same state."""
    if dist.get_rank() == 0:
        unfinished = path.with_suffix(".unfinished")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(path)


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)
