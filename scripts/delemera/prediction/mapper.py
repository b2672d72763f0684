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
from delemera.cluster.pool import Pool, task_resources
from delemera.core.errors import DelemeraError, InputError
from delemera.core.files import FilePath, scratch_folder
from delemera.core.records import as_json, digest, file_stamps
from delemera.core.spelling import band_column
from delemera.dataset.bands import ORTHOS, Moments, column_of
from delemera.dataset.ground import Ground, Surroundings
from delemera.dataset.stack_summary import StackSummary
from delemera.geodata.crs.datums import with_datum
from delemera.geodata.raster.grid import BLOCK, Grid
from delemera.geodata.raster.mosaic import Mosaic
from delemera.geodata.raster.warp import Layer, held
from delemera.inputs.scene_table import Scene
from delemera.model.folder import Model, load_model, ready_model, save_model
from delemera.prediction.adaptation import Lift, adapt, require_known_pixels, suits_pixels
from delemera.prediction.blending import predict_window
from delemera.prediction.engine import Computed, write_mosaics
from delemera.prediction.filled_holes import FilledHoles
from delemera.prediction.input_warnings import dsm_warnings, model_warnings, stack_warnings
from delemera.prediction.merging import BOUND_OVER_MEDIAN, INPUTS_BAND, Vote
from delemera.prediction.one_pass import StackEstimate, pass_over
from delemera.prediction.open_dsm import OpenDsm, as_read_by, is_unplaced, open_dsm, open_inputs
from delemera.prediction.products import Correction, ErrorMap, Product
from delemera.stack.companions import Companions, companions_of
from delemera.stack.members import Member, Stack
from delemera.stack.registration import Survey
from delemera.stack.sources import (
    BOUND_BAND,
    DSM_TAG,
    ERROR_BAND,
    MADE_FROM_TAG,
    Dsm,
    UnusableDsms,
    blaming,
)

TILE_SIZE = 1024
_GROUND = "ground.npy"


@dataclass(frozen=True)
class Prepared:
    """What a pass over a whole DSM found, and the `folder` that has its inputs and its ground.

    It is small, since every tile's task gets a copy. With no `member`, it is on no map.
    """

    id: str
    path: str
    folder: Path
    member: Member | None
    companions: Companions
    grid: Grid
    pixel_size: tuple[float, float]
    warnings: list[str]
    filled_holes: FilledHoles | None
    ground_side: int | None = None
    orthos: dict[str, Moments] | None = None
    altitude: float | None = None

    @property
    def placed_grid(self) -> Grid:
        """Its pixels, where the stack lies."""
        return self.member.grid if self.member else self.grid

    @contextmanager
    def open(self, model: Model, layers: Mapping[str, Layer]) -> Iterator[OpenDsm]:
        """Open the DSM as `adapt` left it. `layers` reads its companions, by id."""
        with open_inputs(self.folder, float(np.mean(self.pixel_size)), model.fitted) as reader:
            if self.ground_side:
                ground = Ground(np.load(self.folder / _GROUND, mmap_mode="r"), self.ground_side)
                if self.orthos is not None:
                    reader = replace(reader, surroundings=Surroundings(ground, self.orthos))
                if self.altitude is not None:
                    reader = replace(reader, lift=Lift(ground, self.altitude))
            if model.fitted.reads_others:
                reader = replace(reader, companions=self.companions.reader(layers))
            yield OpenDsm(self.path, self.grid, self.pixel_size, [], reader, self.filled_holes)


@lru_cache(maxsize=1)
def _on_a_worker(folder: Path, key: str, device: str | None) -> Model:
    """The driver has already decided to trust any code. `key` tells one model from another."""
    model = load_model(folder, trust_code=True)
    chosen = named_device(device) if device else gpu_or_cpu(task_resources().first_gpu)
    model.predictor.family.place(model.network, chosen)
    return model


@dataclass(frozen=True)
class Mapper:
    """A model, and the `kind` of map that it makes. A worker loads its copy from `folder`."""

    kind: type[ErrorMap | Correction]
    key: str
    folder: Path
    device: str | None
    loaded: Model | None = field(repr=False)
    tile_size: int = TILE_SIZE

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"loaded": None}

    @property
    def model(self) -> Model:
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
        """Whether a DSM's map is read from a pass over its stack."""
        return bool(self.passes_once and member and member.standing.why != "stranger")

    @property
    def columns(self) -> list[str]:
        """The scene table's columns that it reads."""
        names = map(column_of, self.model.fitted.bands)
        return [name if name in ORTHOS else band_column(name) for name in names]

    def require_heights(self) -> None:
        """Refuse a model that cannot fuse."""
        target = self.model.fitted.prediction_target
        if not target.is_height_error:
            raise DelemeraError(
                f"`fuse` weighs heights by their error in metres, and this model predicts the "
                f"{target.label}. Use a variant with `target: surface`."
            )

    @property
    def error_band(self) -> str:
        """What band 3 of its fusion is."""
        return BOUND_BAND if self.model.fitted.prediction_target.is_surface else INPUTS_BAND

    @property
    def error_scale(self) -> float:
        """From the votes' median errors to band 3."""
        return BOUND_OVER_MEDIAN if self.error_band == BOUND_BAND else 1.0

    def suits(self, dsm: Dsm) -> bool:
        """Tell whether the model takes a DSM's pixel size."""
        return suits_pixels(self.model, dsm.pixel_size)

    def admit(self, survey: Survey, scenes: Mapping[str, Scene]) -> None:
        """Skip the DSMs that the model cannot read, before they can move any other."""

        def require(dsm: Dsm) -> None:
            as_read_by(self.model.fitted, scenes[dsm.id])
            require_known_pixels(self.model, dsm.source.path, dsm.pixel_size)

        survey.admit(require)

    @staticmethod
    def maps_alone(scene: Scene) -> bool:
        """Whether a DSM that the survey refused only lacks georeferencing."""
        with suppress(InputError):
            return is_unplaced(scene.dsm)
        return False

    def _prepare_member(self, folder: Path, companions: Companions) -> Prepared:
        """A pass needs nothing of the whole DSM."""
        member = companions.member
        assert member
        dsm = member.dsm
        path = dsm.source.path
        require_known_pixels(self.model, path, dsm.pixel_size)
        warnings = dsm.warnings + stack_warnings(self.model, companions)
        warnings += model_warnings(self.model)
        # In company, the other DSMs tell where a height was made up.
        sample = Window(*dsm.fullest, BLOCK, BLOCK)
        holes = None if companions.kept else FilledHoles.of([dsm.read(sample)])
        return Prepared(
            dsm.id, path, folder, member, companions, dsm.grid, dsm.pixel, warnings, holes
        )

    def _prepare_one(self, root: Path, row: tuple[Scene, Companions]) -> Prepared | InputError:
        scene, companions = row
        model = self.model
        member = companions.member
        folder = root / digest(scene.id)
        if self.is_in_pass(member):
            return self._prepare_member(folder, companions)
        torch.set_num_threads(task_resources().threads)
        try:
            with open_dsm(scene, model.fitted, folder) as bare:
                reader = replace(bare.reader, companions=companions.reader())
                reader = reader if model.fitted.reads_others else bare.reader
                is_derived = bool(member and member.dsm.made_from)
                dsm, probes = adapt(replace(bare, reader=reader, is_derived=is_derived), model)
                warnings = dsm.warnings + dsm_warnings(dsm, model, probes)
        except InputError as error:
            return error
        lift = dsm.reader.lift if isinstance(dsm.reader.lift, Lift) else None
        around = dsm.reader.surroundings
        ground = around.ground if around else lift and lift.ground
        if ground:
            np.save(folder / _GROUND, ground.levels)
        return Prepared(
            id=scene.id,
            path=dsm.path,
            folder=folder,
            member=member,
            companions=companions,
            grid=dsm.grid,
            pixel_size=dsm.pixel_size,
            warnings=warnings + model_warnings(model),
            filled_holes=dsm.filled_holes,
            ground_side=ground.side if ground else None,
            orthos=around.orthos if around else None,
            altitude=lift.altitude if lift else None,
        )

    def prepare(
        self, scenes: Sequence[Scene], stack: Stack, folder: Path, pool: Pool
    ) -> dict[str, Prepared]:
        """Pass once over each whole DSM, for what no tile can tell. Returns them by id."""

        def company(member: Member | None) -> Companions:
            reads_others = member and self.model.fitted.reads_others
            return companions_of(stack, member) if member and reads_others else Companions(member)

        rows = [(scene, company(stack.by_id.get(scene.id))) for scene in scenes]
        results = pool.map(partial(self._prepare_one, folder), rows, "preparing", self.is_serial)
        by_id = {scene.id: result for scene, result in zip(scenes, results, strict=True)}
        errors = {name: error for name, error in by_id.items() if isinstance(error, InputError)}
        if errors:
            raise UnusableDsms(errors)
        return {name: dsm for name, dsm in by_id.items() if isinstance(dsm, Prepared)}

    def _keeping_a_fusion(self, dsm: Prepared, window: Window, bands: np.ndarray) -> np.ndarray:
        """A fusion with a bound has heard all its DSMs, so a correction from it alone is worse."""
        if not (self.kind is Correction and dsm.member and dsm.member.dsm.is_fusion):
            return bands
        fusion = dsm.member.dsm
        given = np.stack([fusion.read(window), fusion.read_band(ERROR_BAND, window)])
        return np.where(np.isnan(given[1]), bands, given)

    def pass_over(
        self,
        members: Sequence[Member],
        layers: Mapping[str, Layer],
        grid: Grid,
        fused: Window | None,
    ) -> tuple[StackEstimate | None, np.ndarray | None]:
        """Run the model once over a tile of a stack."""
        torch.set_num_threads(task_resources().threads)
        return pass_over(self.model, members, layers, grid, fused)

    def fused_bounds(self, heights: np.ndarray) -> np.ndarray:
        """Give the network's own bounds for the fusion of a small stack, as (DSM, y, x)."""
        torch.set_num_threads(task_resources().threads)
        return np.asarray(self.model.predictor.estimate(StackSummary.of(heights).channels)[3])

    def read_map(
        self, dsm: Prepared, window: Window, heights: np.ndarray, estimate: StackEstimate
    ) -> np.ndarray:
        """Give a window of a DSM's map. Its `heights` there are at the stack's level."""
        member = dsm.member
        assert member
        least_error = np.zeros_like(heights)
        if dsm.filled_holes:
            least_error[dsm.filled_holes.within(member.dsm.read, window)] = dsm.filled_holes.miss
        own = estimate.on(member.grid.part(window))
        bands = own.read(self.kind(self.model), heights, least_error)
        if self.kind is Correction:
            bands[0] = member.levelled(bands[0], window, sign=-1)
        return self._keeping_a_fusion(dsm, window, bands)

    def predict(
        self, dsm: Prepared, window: Window, layers: Mapping[str, Layer], votes: bool
    ) -> tuple[np.ndarray, Vote | None]:
        """Give a window of a DSM's map and, if it `votes`, its part in a fusion.

        A `surface` model votes for its likeliest height. Any other keeps the DSM's own.
        """
        model = self.model
        products: list[Product] = [self.kind(model)]
        if votes and model.fitted.prediction_target.is_surface:
            products.append(Correction(model, is_vote=True))
        torch.set_num_threads(task_resources().threads)
        with blaming(dsm.id), dsm.open(model, layers) as surface:
            bands, *likeliest = predict_window(model, products, surface, window)
            if not (votes and dsm.member):
                return self._keeping_a_fusion(dsm, window, bands), None
            heights, errors = likeliest[0] if likeliest else (surface.read(window), bands[0])
        grid = dsm.placed_grid.part(window)
        levelled = dsm.member.levelled(heights, window)
        return bands, Vote(held(levelled, grid), held(errors / self.error_scale, grid))

    def _tags(self, dsm: Prepared) -> dict[str, str]:
        fitted = self.model.fitted
        bound = self.model.description.bound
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

    def write_maps(self, work: Computed, outputs: Mapping[str, Path], pool: Pool) -> None:
        """Join each DSM's pieces into its output. Both are by id."""
        units = self.kind(self.model).units
        mosaics = []
        for name, output in outputs.items():
            dsm = work.prepared[name]
            pieces = work.map_pieces[name]
            grid = dsm.grid
            if self.kind is Correction and dsm.member:
                grid = replace(grid, crs=with_datum(grid.crs, dsm.member.dsm.vertical))
            mosaic = Mosaic(grid, pieces, units, self._tags(dsm), bool(dsm.member))
            mosaics.append((mosaic, output))
        write_mosaics(mosaics, pool)


def _key_of(model: Model) -> str:
    weights = hashlib.sha256()
    for tensor in model.network.state_dict().values():
        weights.update(tensor.cpu().double().contiguous().numpy().tobytes())
    code = file_stamps(sorted(map(str, model.code_folder.rglob("*.py"))))
    return digest([weights.hexdigest(), as_json(model.description), code])


@contextmanager
def open_mapper(
    model: Model | FilePath,
    trust_code: bool,
    device: str | None,
    pool: Pool,
    output: Path,
    kind: type[ErrorMap | Correction] = ErrorMap,
) -> Iterator[Mapper]:
    """Load a model onto its device, or for a cluster's workers leave a copy beside `output`."""
    threads = torch.get_num_threads()
    with (
        ready_model(model, trust_code, "cpu" if pool.is_remote else device) as ready,
        scratch_folder(output) as scratch,
    ):
        kind(ready)  # It refuses a model that cannot make it.
        folder = (scratch / "model").absolute()
        if pool.is_remote:
            save_model(folder, ready.description, ready.network, ready.code_folder)
        try:
            yield Mapper(kind, f"{kind.__name__}-{_key_of(ready)}", folder, device, ready)
        finally:
            torch.set_num_threads(threads)
