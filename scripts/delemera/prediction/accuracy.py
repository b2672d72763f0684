"""`delemera accuracy`: the workflow's target of that name, with no project."""

import glob
from dataclasses import replace
from pathlib import Path

from delemera.audit.accuracy import GroundFiles, SparseRow, assess_scene
from delemera.audit.figures import Accuracy
from delemera.config.geodata import ReprojectSettings
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from delemera.core.files import FilePath, path_text, scratch_folder
from delemera.core.layout import Layout, record_of
from delemera.core.progress import progress_bar
from delemera.core.spelling import Spelling, spelling, spelt
from delemera.core.warnings import silenced, warn
from delemera.geodata import skips
from delemera.geodata.align.stage import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.records import SceneRecord
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source, find_tiles, is_file, not_found, require_tiles
from delemera.prediction.dsm_table import Dsms, DsmTable, row_warnings
from delemera.prediction.outputs import require_free, starts_with
from delemera.reporting.accuracy_page import PAGE_START, write_accuracy


def map_true_error(layout: Layout, scene: Scene, settings: Settings) -> SceneRecord:
    """Reproject, align and subtract a scene whose site is gridded. Bad input skips it."""
    reproject_scene(layout, scene.id, scene.site, scene.dsm, {}, settings.reproject, strict=False)
    align_scene(
        layout,
        scene.id,
        scene.water,
        settings.align,
        strict=False,
        exclude=scene.exclude,
        known_shift=scene.known_shift,
        remove=scene.remove,
    )
    return map_errors(layout, scene.id)


def _results(layout: Layout, name: str) -> list[Path]:
    errors = layout.errors(name)
    registered = layout.registered(name)
    return [errors, errors.with_suffix(".csv"), registered, record_of(registered)]


def _require_free(table: DsmTable, truths: list[str], layout: Layout) -> None:
    inputs = [*table.files, *(tile for truth in truths for tile in find_tiles(truth))]
    require_free([layout.accuracy("csv")], inputs, "accuracy table", starts_with("id,pixels,bias"))
    groups = layout.accuracy("groups.csv")
    require_free([groups], inputs, "accuracy table", starts_with("id,by,group"))
    require_free([layout.accuracy("html")], inputs, "accuracy page", starts_with(PAGE_START))
    results = [path for scene in table.scenes for path in _results(layout, scene.id)]
    require_free(results, inputs, "result", lambda p: record_of(layout.registered(p.stem)).exists())


def _measure(layout: Layout, scene: Scene, truth: Source, settings: Settings) -> None:
    map_true_error(layout, scene, settings)
    files = GroundFiles(scene.classes, scene.water, scene.exclude)
    geoid = settings.reproject.geoid
    row = SparseRow(scene.dsm, truth, scene.known_shift, geoid, settings.align.max_shift)
    assess_scene(layout, scene.id, files, False, row)


def _keep(scratch: Layout, layout: Layout, rows: list[Accuracy]) -> None:
    """Move the results out of the scratch folder. None of an earlier run stays beside them."""
    for row in rows:
        for made, kept in zip(_results(scratch, row.id), _results(layout, row.id), strict=True):
            kept.unlink(missing_ok=True)
            is_placeholder = row.is_skipped or (row.placement and made == scratch.errors(row.id))
            if made.exists() and not is_placeholder:
                kept.parent.mkdir(parents=True, exist_ok=True)
                for file in made.parent.glob(f"{glob.escape(made.name)}*"):
                    file.replace(kept.with_name(file.name))
    layout.accuracy("groups.csv").unlink(missing_ok=True)
    for suffix in ("csv", "groups.csv", "html"):
        if scratch.accuracy(suffix).exists():
            scratch.accuracy(suffix).replace(layout.accuracy(suffix))


def measure_dsms(
    dsms: Dsms,
    output: Path,
    truth: str | None,
    truth_crs: str | None,
    geoid: str | None,
    kind: Spelling,
) -> list[Accuracy]:
    """Do the work of `accuracy`. `kind` is how messages spell its options."""
    table = DsmTable(dsms)
    scenes = table.scenes
    sites = {name: replace(site, crs=truth_crs or site.crs) for name, site in table.sites.items()}
    with spelling(kind):
        if truth:
            sites = {"truth": Source("truth", truth, truth_crs)}
            require_tiles(sites["truth"])
            scenes = [replace(scene, site="truth") for scene in scenes]
        if not sites:
            raise DelemeraError(f"Name LiDAR, a DEM or check points in {spelt('truth')}.")
        if geoid and not is_file(geoid):
            raise not_found(geoid, "geoid")
    layout = Layout(output)
    _require_free(table, [site.path for site in sites.values()], layout)
    settings = Settings(reproject=ReprojectSettings(geoid=geoid))
    with scratch_folder(layout.accuracy("html")) as folder:
        scratch = Layout(folder)
        # Each row's warnings are told once, at the end.
        with spelling(kind if truth else "column"), silenced(skips.logger):
            for name, site in sites.items():
                grid_site(scratch, name, site, settings.grid, strict=False)
            measured = [scene for scene in scenes if scene.site in sites]
            with progress_bar("measuring", len(measured)) as progress:
                for scene in measured:
                    _measure(scratch, scene, sites[scene.site], settings)
                    progress.update()
        others = [scene.id for scene in scenes if scene.site not in sites]
        rows = write_accuracy(scratch, [scene.id for scene in measured], others)
        if all(row.is_skipped for row in rows):
            table.give_up("measured", {row.id: row.reason for row in rows})
        _keep(scratch, layout, rows)
    warn(*table.warnings, *row_warnings(rows))
    return rows


def accuracy(
    dsms: Dsms,
    output: FilePath,
    *,
    truth: FilePath | None = None,
    truth_crs: str | None = None,
    geoid: FilePath | None = None,
) -> list[Accuracy]:
    """Measure DSM files, or a scene table's DSMs, against LiDAR, a coarse DEM or sparse points.

    `truth` serves every DSM, in place of a table's own column. The folder `output` gets
    `accuracy.html`, `accuracy.csv`, and each DSM moved onto its truth. Returns a record for each
    DSM, in which `delivered` has its figures as it was given, and `whole` those after alignment.
    """
    return measure_dsms(
        dsms, Path(output), path_text(truth), truth_crs, path_text(geoid), "argument"
    )
