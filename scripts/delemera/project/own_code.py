"""The user's steps and networks, each tried on one chip before anything is made."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rasterio.windows import Window

from delemera.config.settings import Settings
from delemera.config.variants import Variant
from delemera.core.errors import DelemeraError, InputError, list_problems
from delemera.core.files import write_text
from delemera.core.user_code import LoadedCode
from delemera.dataset.bands import HEIGHTS, Bands, choose_bands, in_order
from delemera.dataset.normalize import channels_of
from delemera.dataset.scene_reader import SceneReader
from delemera.dataset.steps import fit_steps
from delemera.dataset.variant_code import VariantCode, code_folder
from delemera.geodata.pairs.loose import read_loose_pair
from delemera.geodata.raster.heights import GLANCE, open_heights
from delemera.geodata.raster.layers import open_layers
from delemera.inputs.scene_table import Pair, Scene, SceneTable
from delemera.network.genes import own_network_space
from delemera.targets.kinds import TARGETS


def _chip_of(scene: Scene, size: int, scratch: Path) -> Bands:
    with open_heights(scene.dsm.path, scene.dsm, GLANCE) as dsm:
        window = dsm.fullest_window(size)
        with open_layers(dsm, scene.orthos, scene.bands, dsm.grid.part(window), scratch) as layers:
            whole = Window(0, 0, window.width, window.height)
            return {name: layers.readers[name](whole) for name in in_order(layers.readers)}


def _first_chip(scenes: Iterable[Scene], size: int, scratch: Path) -> Bands | None:
    for scene in sorted(scenes, key=lambda scene: -len(scene.rasters)):
        with suppress(InputError):  # The check of the inputs reports it.
            chip = _chip_of(scene, size, scratch)
            if np.isfinite(chip[HEIGHTS]).any():
                return chip
    return None


def _first_pair_chip(pairs: Iterable[Pair], size: int, scratch: Path) -> Bands | None:
    for pair in sorted(pairs, key=lambda pair: -len(pair.scene.rasters)):
        with suppress(InputError):
            loose = read_loose_pair(pair, size)
            if loose is None:
                return _first_chip([pair.scene], size, scratch)
            reader = SceneReader.of_loose_pair(loose.record, loose.stack)
            fullest = max(reader.chip_windows(size), key=lambda place: place.known_share)
            return reader.with_bands(in_order(reader.bands)).chip(fullest.window).bands
    return None


def _try_variant(variant: Variant, chip: Bands, settings: Settings, scratch: Path) -> None:
    code = VariantCode.of(variant, copy_into=scratch)
    folder = code_folder(scratch, code.digest)
    bands = {name: chip[name] for name in choose_bands(variant.inputs, list(chip), variant.name)}
    _, (bands,) = fit_steps(code.steps, folder, [bands])
    channels = channels_of(variant, list(bands), has_holes=settings.chips.min_valid < 1)
    size = settings.chips.size
    crop = min(settings.training.crop, size)
    # Steps need no torch.
    if code.loss or code.augment:
        from delemera.training.own_training import OwnTraining

        OwnTraining(code.loss, code.augment, folder).rehearse(len(channels), crop)
    if variant.own_network and code.network:
        from delemera.network.own import OwnNetwork

        genome = own_network_space(variant.own_network, {}).middle()
        target = TARGETS[variant.target]
        seen = len(channels) - target.unseen_channels
        network = OwnNetwork(LoadedCode(code.network, folder), genome, seen, target.outputs)
        network.rehearse(crop, size)


def check_own_code(settings: Settings, table: SceneTable, output: Path) -> None:
    """Run each variant's own code on one chip. Raise every failure in one error."""
    lines = []
    problems = []
    with TemporaryDirectory() as folder:
        chip = _first_chip(table.scenes.values(), settings.chips.size, Path(folder))
        chip = chip or _first_pair_chip(table.pairs.values(), settings.chips.size, Path(folder))
        for variant in filter(Variant.has_code, settings.variants):
            if chip is None:
                lines.append(f"Variant {variant.name}: not tried, since no DSM gave a chip.")
                continue
            try:
                _try_variant(variant, chip, settings, Path(folder))
                lines.append(f"Variant {variant.name}: your code runs on one chip.")
            except DelemeraError as error:
                problems.append(f"Variant {variant.name}: {error}")
    print(*lines, sep="\n", flush=True)
    if problems:
        raise list_problems("Your code fails on one chip.", problems)
    write_text(output, "".join(f"{line}\n" for line in lines))
