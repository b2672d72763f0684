"""What a worker's training processes run: one birth's evaluation."""

from functools import lru_cache
from pathlib import Path

import torch

from delemera.core.files import Record, read_record
from delemera.training.data import VariantData
from delemera.training.heredity import leave_weights, load_network
from delemera.training.ranks import Ranks
from delemera.training.trainer import DivergedError, Trained, train


@lru_cache(maxsize=1)
def variant_data(store: str, normalization: str) -> VariantData:
    """Kept between births, with its cache of chips."""
    return VariantData(Path(store), read_record(Path(normalization)))


def train_task(task: Record, seat: Record, data: VariantData | None = None) -> Trained | Record:
    """The trained network, or the outcome of a failure that is the genome's own."""
    torch.set_num_threads(seat["threads"])
    ranks = Ranks.join(seat["rank"], seat["ranks"], seat["first_gpu"], seat["meeting_file"])
    data = data or variant_data(task["store"], task["normalization"])
    try:
        parent = load_network(task.get("parent"), data)
        return train(task["genome"], data, task["budget"], task["seed"], ranks, parent)
    except DivergedError as error:
        return {"status": "diverged", "error": str(error)}
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch reports it as a plain RuntimeError.
        signs = ("out of memory", "allocate memory", "bad_alloc", "alloc_failed")
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs):
            return {"status": "out_of_memory", "error": str(error)}
        raise


def evaluate(task: Record, seat: Record) -> Record:
    """Fitness is skill on validation ground."""
    trained = train_task(task, seat)
    if not isinstance(trained, Trained):
        return trained
    if task.get("leave") and seat["rank"] == 0:
        leave_weights(trained.network, Path(task["leave"]))
    return {"status": "ok", "fitness": trained.report["validation"]["skill"], **trained.report}
