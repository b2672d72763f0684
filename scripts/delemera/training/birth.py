"""What a worker's training processes run: one birth's evaluation."""

from functools import lru_cache
from pathlib import Path

import torch

from delemera.cluster.staging import staged
from delemera.cluster.tasks import BatchTooLarge, Failure, Progress, Resources
from delemera.core.layout import context_of
from delemera.core.records import as_json, digest, load, save
from delemera.core.user_code import UserCodeError
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.normalize import fit
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import code_folder
from delemera.network.base import Network
from delemera.network.own import is_out_of_memory
from delemera.network.weights import DamagedWeightsError, load_weights, save_weights
from delemera.scoring.chips import DivergedError
from delemera.training.data import DataSource, VariantData
from delemera.training.ranks import Ranks
from delemera.training.tasks import DataFiles, SavedNetwork, Training, TrainingReport
from delemera.training.trainer import PausedError, Trained, train


def data_source(files: DataFiles, node_disk: str | None) -> DataSource:
    """Locate a variant's chips, on the node's disk if there is room. Fit a new pipeline first."""
    pipeline = files.pipeline
    if pipeline and not Path(files.fitted).exists():
        chips = ChipStore(Path(files.store), pipeline.split, pipeline.variant.context)
        save(Path(files.fitted), fit(chips, pipeline.variant, pipeline.clahe, pipeline.code))
    fitted = load(FittedVariant, Path(files.fitted))
    store = files.store
    if node_disk:
        parts = [store, *(str(context_of(Path(store), kind)) for kind in fitted.context)]
        if all(staged(part, node_disk) != part for part in parts):
            store = staged(store, node_disk)
    return DataSource(Path(store), fitted, code_folder(Path(files.store).parent, fitted.code))


@lru_cache(maxsize=1)
def variant_data(files: DataFiles, node_disk: str | None) -> VariantData:
    """Open a variant's chips. They are kept between births, with their cache."""
    source = data_source(files, node_disk)
    data = VariantData(source)
    if node_disk and source.store != Path(files.store):
        data.stage_in(source.store.parent / f"prepared-{digest(as_json(source.fitted))}")
    return data


def load_network(saved: SavedNetwork | None, data: VariantData) -> Network | None:
    """Read a saved network, or give None if its weights are deleted or damaged."""
    if saved is None:
        return None
    network = data.new_network(saved.genome)
    try:
        load_weights(network, Path(saved.weights))
    except DamagedWeightsError:
        return None
    network.place(torch.device("cpu"))
    return network.eval()


def run_training(
    order: Training, resources: Resources, data: VariantData | None = None
) -> Trained | Progress | Failure:
    """Train a genome, and give the network, or its progress if it paused, or its failure.

    Only a failure that is the genome's own is returned. Any other is raised.
    """
    ranks = Ranks.join(resources)
    try:
        data = data or variant_data(order.data, resources.node_disk)
        return train(order, data, ranks, load_network(order.parent, data))
    except PausedError as paused:
        return paused.progress
    except DivergedError as error:
        return Failure("diverged", str(error))
    except Exception as error:
        if is_out_of_memory(error) or is_out_of_memory(error.__cause__):
            can_split = order.genome["batch_size"] > ranks.count * ranks.parts
            return (BatchTooLarge if can_split else Failure)("out_of_memory", str(error))
        # A step may need an input, or an earlier step, that this pipeline lacks.
        if order.data.pipeline and isinstance(error, UserCodeError):
            return Failure("unfit", str(error))
        raise


def evaluate(order: Training, resources: Resources) -> TrainingReport | Progress | Failure:
    """Train one birth, leave its weights for its children, and report its fitness."""
    trained = run_training(order, resources)
    if not isinstance(trained, Trained):
        return trained
    if order.leave and resources.rank == 0:
        save_weights(trained.predictor.network, Path(order.leave))
    return trained.report
