"""A model as the engine's tasks use it, in any thread or worker.

One that reads a stack alone passes once over all its DSMs. Any other reads one DSM at a time.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from rasterio.windows import Window

from delemera.cluster.devices import gpu_or_cpu, named_device
from delemera.cluster.pool import Pool, ThreadPool, task_resources
from delemera.core.errors import InputError
from delemera.core.files import FilePath, scratch_folder
from delemera.core.records import as_json, digest, file_stamps
from delemera.core.spelling import band_column
from delemera.dataset.bands import ORTHOS, column_of
from delemera.geodata.crs.datums import with_datum
from delemera.geodata.raster.mosaic import Mosaic
from delemera.geodata.raster.warp import Layer, cached, held
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model, load_model, ready_model, save_model
from delemera.prediction.blending import predict_window
from delemera.prediction.engine import Computed, Options, Order, Part, Tile, computed
from delemera.prediction.merging import BOUND_OVER_MEDIAN, INPUTS_BAND, Vote, fuse_tile
from delemera.prediction.one_pass import StackEstimate, pass_over
from delemera.prediction.open_dsm import (
    Prepared,
    as_read_by,
    is_unplaced,
    prepare_for_chips,
    prepare_for_pass,
)
from delemera.prediction.products import Correction, ErrorMap, Product
from delemera.stack.companions import Companions, companions_of
from delemera.stack.members import Member
from delemera.stack.registration import Survey
from delemera.stack.sources import (
    BOUND_BAND,
    DSM_TAG,
    ERROR_BAND,
    MADE_FROM_TAG,
    UnusableDsms,
    blaming,
)

TILE_SIZE = 1024
# By id: a row's warnings, or why it has no map.
Mapped = dict[str, list[str] | InputError]


@lru_cache(maxsize=1)
def _on_a_worker(folder: Path, key: str, device: str | None) -> Model:
    """The driver has already decided to trust any code. `key` tells one model from another."""
    model = load_model(folder, trust_code=True)
    chosen = named_device(device) if device else gpu_or_cpu(task_resources().first_gpu)
    model.network.place(chosen)
    return model


@dataclass(frozen=True)
class Mapper:
    """A model, and the `kind` of map that it makes. A worker loads its copy from `folder`."""

    kind: type[Product]
    key: str
    folder: Path
    device: str | None
    tile_size: int
    loaded: Model | None = field(repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"loaded": None}

    @property
    def model(self) -> Model:
        """The model, which a worker loads once."""
        return self.loaded or _on_a_worker(self.folder, self.key, self.device)

    @property
    def is_serial(self) -> bool:
        """Whether its tasks take turns, since a user's own code may not be safe among threads."""
        return bool(self.model.fitted.user_code)

    @property
    def passes_once(self) -> bool:
        """Whether one pass serves a whole stack. It does not if the model never saw a companion."""
        return self.model.fitted.reads_stack_alone and self.model.fitted.reads_others

    def is_in_pass(self, member: Member | None) -> bool:
        """Tell whether a DSM's map is read from a pass over its stack."""
        return bool(self.passes_once and member and not member.is_stranger)

    @property
    def columns(self) -> list[str]:
        """The scene table's columns that it reads."""
        names = map(column_of, self.model.fitted.bands)
        return [name if name in ORTHOS else band_column(name) for name in names]

    @property
    def error_band(self) -> str:
        """The description of band 3 of its fusion."""
        return BOUND_BAND if self.model.target.is_surface else INPUTS_BAND

    @property
    def error_scale(self) -> float:
        """The factor from the votes' median errors to band 3."""
        return BOUND_OVER_MEDIAN if self.error_band == BOUND_BAND else 1.0

    def admit(self, survey: Survey, scenes: Mapping[str, Scene]) -> None:
        """Skip the DSMs that the model cannot read, before they can move any other."""
        errors = {}
        for dsm in survey.dsms:
            try:
                as_read_by(self.model.fitted, scenes[dsm.id])
                self.model.require_known_pixels(dsm.source.path, dsm.pixel_size)
            except InputError as error:
                errors[dsm.id] = error
        survey.skip(errors)

    @staticmethod
    def maps_alone(scene: Scene) -> bool:
        """Tell whether a DSM that the survey refused only lacks georeferencing."""
        with suppress(InputError):
            return is_unplaced(scene.dsm)
        return False

    def _prepare_one(self, root: Path, row: tuple[Scene, Companions]) -> Prepared | InputError:
        scene, companions = row
        folder = root / digest(scene.id)
        if companions.member and self.is_in_pass(companions.member):
            return prepare_for_pass(self.model, companions.member, companions, folder)
        torch.set_num_threads(task_resources().threads)
        try:
            return prepare_for_chips(self.model, scene, companions, folder)
        except InputError as error:
            return error

    def prepare(self, work: Computed, names: Sequence[str]) -> dict[str, Prepared]:
        """Look once over each whole DSM, for what no tile can tell. Returns them by id."""

        def company(member: Member | None) -> Companions:
            if member and self.model.fitted.reads_others:
                return companions_of(work.stack, member)
            return Companions(member)

        rows = [(work.order.scenes[name], company(work.stack.by_id.get(name))) for name in names]
        prepare = partial(self._prepare_one, work.folder)
        results = work.pool.map(prepare, rows, "preparing", self.is_serial)
        by_id = dict(zip(names, results, strict=True))
        errors = {name: error for name, error in by_id.items() if isinstance(error, InputError)}
        if errors:
            raise UnusableDsms(errors)
        return {name: dsm for name, dsm in by_id.items() if isinstance(dsm, Prepared)}

    def _write_part(self, part: Part, bands: np.ndarray) -> None:
        member = part.dsm.member
        # A fusion with a bound has heard all its DSMs, so a correction from it alone is worse.
        if self.kind is Correction and member and member.dsm.is_fusion:
            bounds = member.dsm.read_band(ERROR_BAND, part.window)
            bands = np.where(np.isnan(bounds), bands, [member.dsm.read(part.window), bounds])
        if part.piece:
            part.piece.write(bands)

    def _read_map(self, part: Part, layer: Layer, estimate: StackEstimate) -> np.ndarray:
        """Give a part of a DSM's map. `layer` has its heights at the stack's level."""
        member = part.dsm.member
        assert member
        own = estimate.on(member.grid.part(part.window))
        least_errors = part.dsm.least_errors(member.dsm.read, part.window)
        bands = own.read(self.kind(self.model), layer.read(part.window), least_errors)
        if self.kind is Correction:
            bands[0] = member.levelled(bands[0], part.window, sign=-1)
        return bands

    def _pass_over(self, tile: Tile, surroundings: Window) -> None:
        torch.set_num_threads(task_resources().threads)
        grid = tile.grid.part(surroundings)
        layers = {part.dsm.id: part.read_under(grid) for part in tile.parts}
        inside = Window(-surroundings.col_off, -surroundings.row_off, *tile.grid.shape[::-1])
        fused = inside if tile.piece else None
        estimate, fusion = pass_over(self.model, tile.members, layers, grid, fused)
        for part in tile.parts:
            assert estimate
            self._write_part(part, self._read_map(part, layers[part.dsm.id], estimate))
        if tile.piece and fusion is not None:
            tile.piece.write(fusion)

    def _predict(self, layers: Mapping[str, Layer], votes: bool, part: Part) -> Vote | None:
        """Write a part of a DSM's map and, if it `votes`, give its part in a fusion.

        A `surface` model votes for its likeliest height. Any other keeps the DSM's own.
        """
        torch.set_num_threads(task_resources().threads)
        model = self.model
        dsm = part.dsm
        products = [self.kind(model)]
        if votes and model.target.is_surface:
            products.append(Correction(model, is_vote=True))
        with blaming(dsm.id), dsm.open(model, layers) as reader:
            bands, *likeliest = predict_window(model, products, dsm, reader, part.window)
            own = reader.heights(part.window) if votes and not likeliest else None
        self._write_part(part, bands)
        if not (votes and dsm.member):
            return None
        heights, errors = likeliest[0] if own is None else (own, bands[0])
        grid = dsm.placed_grid.part(part.window)
        levelled = dsm.member.levelled(heights, part.window)
        return Vote(held(levelled, grid), held(errors / self.error_scale, grid))

    def compute(self, tile: Tile, label: str) -> None:
        """Write a tile's pieces. `label` names the progress among its DSMs, if that is shown."""
        if tile.surroundings:
            self._pass_over(tile, tile.surroundings)
            return
        companions = [other for part in tile.parts for other in part.dsm.companions.kept]
        layers = {member.id: cached(member) for member in [*companions, *tile.members]}
        predict = partial(self._predict, layers, bool(tile.piece))
        votes = ThreadPool(task_resources()).map(predict, tile.parts, label, self.is_serial)
        if tile.piece:
            cast = list(filter(None, votes))
            tile.piece.write(fuse_tile(tile.members, tile.grid, layers, cast, self.error_scale))

    def _tags(self, dsm: Prepared) -> dict[str, str]:
        fitted = self.model.fitted
        bound = self.model.bound
        about = {
            "name": fitted.name,
            "normalize": fitted.normalize,
            "target": fitted.target,
            "mask_water": fitted.mask_water,
            "test_coverage": bound.test_coverage if bound else None,
        }
        records = {DSM_TAG: dsm.path, "DELEMERA_MODEL": about, "DELEMERA_WARNINGS": dsm.warnings}
        if self.kind is Correction and dsm.member:
            records[MADE_FROM_TAG] = dsm.member.dsm.originals
        # JSON escapes what a TIFF tag cannot hold.
        return {self.kind.tag: "1"} | {tag: json.dumps(value) for tag, value in records.items()}

    def write_maps(self, work: Computed, outputs: Mapping[str, Path]) -> None:
        """Join each DSM's pieces into its output. Both are by id."""
        units = self.kind(self.model).units
        mosaics = []
        for name, output in outputs.items():
            dsm = work.prepared[name]
            grid = dsm.grid
            if self.kind is Correction and dsm.member:
                grid = replace(grid, crs=with_datum(grid.crs, dsm.member.dsm.vertical))
            mosaic = Mosaic(grid, work.map_pieces[name], units, self._tags(dsm), bool(dsm.member))
            mosaics.append((mosaic, output))
        work.write(mosaics)

    def map_rows(
        self, survey: Survey, rows: Sequence[tuple[Scene, Path]], pool: Pool, warns: bool = False
    ) -> Mapped:
        """Write each row's map to its path, among a survey's DSMs. `warns` is as in `Order`."""
        # A fault of these rows' orthos must not take their DSMs from the rows that come next.
        survey = replace(survey)
        scenes = {scene.id: scene for scene, _ in rows}
        order = Order(rows[0][1], scenes, self, list(scenes), warns=warns)
        with computed(order, survey, pool) as work:
            done = work.prepared if work else {}
            if work:
                self.write_maps(work, {scene.id: path for scene, path in rows if scene.id in done})
        return {n: done[n].warnings if n in done else survey.skipped[n] for n in scenes}

    def map_one(
        self, survey: Survey, scene: Scene, output: Path, pool: Pool, warns: bool
    ) -> list[str]:
        """Write one row's map, and return its warnings. Raises InputError if it cannot be made."""
        warnings = self.map_rows(survey, [(scene, output)], pool, warns)[scene.id]
        if isinstance(warnings, InputError):
            raise warnings
        return list(dict.fromkeys(warnings))


def _key_of(model: Model) -> str:
    weights = hashlib.sha256()
    for tensor in model.network.state_dict().values():
        weights.update(tensor.cpu().double().contiguous().numpy().tobytes())
    code = file_stamps(sorted(map(str, model.code_folder.rglob("*.py"))))
    return digest([weights.hexdigest(), as_json(model.description), code])


@contextmanager
def open_mapper(
    model: Model | FilePath,
    options: Options,
    pool: Pool,
    output: Path,
    kind: type[Product] = ErrorMap,
) -> Iterator[Mapper]:
    """Load a model onto its device, or for a cluster's workers leave a copy beside `output`."""
    threads = torch.get_num_threads()
    device = "cpu" if pool.is_remote else options.device
    with ready_model(model, options.trust_code, device) as ready, scratch_folder(output) as scratch:
        kind(ready)  # It refuses a model that cannot make it.
        folder = (scratch / "model").absolute()
        if pool.is_remote:
            save_model(folder, ready.description, ready.network, ready.code_folder)
        tile_size = options.tile_size or TILE_SIZE
        key = f"{kind.__name__}-{tile_size}-{_key_of(ready)}"
        try:
            yield Mapper(kind, key, folder, options.device, tile_size, ready)
        finally:
            torch.set_num_threads(threads)
