"""The library's stages, called in order without Snakemake."""

from delemera.config.geodata import AlignSettings, GridSettings, ReprojectSettings
from delemera.config.loading import as_config, resolve_settings
from delemera.core.files import read_record
from delemera.core.layout import Layout, record_of
from delemera.dataset.chips import cut_chips
from delemera.dataset.context import write_context
from delemera.dataset.normalize import fit_variant
from delemera.dataset.splits import Split
from delemera.geodata.align.stage import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.reproject import reproject_scene
from delemera.geodata.truth import grid_site
from delemera.inputs.sources import Source
from tests.support.files import placed, read_tif, stereo_like, town, write_tif

TINY_TRAINING = {"crop": 16, "epochs": 2, "steps_per_epoch": 8, "validation_chips": 8}
TINY_GENES = {"depth": [1, 2], "blocks_per_level": [1, 1], "batch_size": [8]}


def settings(**sections):
    return resolve_settings({"scenes": "unused.csv", **sections})


def resolve_config(given):
    return as_config(resolve_settings(given))


def stored_beside(raster):
    return read_record(record_of(raster))


class Stages:
    def __init__(self, folder):
        self.folder, self.layout = folder, Layout(folder / "results")

    def grid(self, path, site="site", grid=None, **overrides):
        source = Source("truth", str(path), **overrides)
        grid_site(self.layout, site, source, GridSettings(**grid or {}), False)
        return stored_beside(self.layout.truth(site))

    def gridded(self, path, **options):
        record = self.grid(path, **options)
        assert record["status"] == "ok", record["reason"]
        return read_tif(self.layout.truth("site"))

    def reproject(self, dsm, scene="a", site="site", orthos=None, reproject=None, **overrides):
        source, section = Source("dsm", str(dsm), **overrides), ReprojectSettings(**reproject or {})
        orthos = {side: str(path) for side, path in (orthos or {}).items()}
        reproject_scene(self.layout, scene, site, source, orthos, section, False)
        return stored_beside(self.layout.reprojected(scene))

    def errors(self, dsm, scene="a", water=None, max_shift=20, align=None, row=None, **options):
        """`align` holds more of that section's settings, and `row` the scene's own."""
        self.reproject(dsm, scene, **options)
        section = AlignSettings(max_shift=max_shift, **align or {})
        align_scene(self.layout, scene, water and str(water), section, False, **row or {})
        map_errors(self.layout, scene)
        return stored_beside(self.layout.errors(scene))

    def chips(self, scenes, seed=0, hold_out=None, **chips):
        self.scenes, chosen = list(scenes), settings(chips=chips, seed=seed, hold_out=hold_out)
        cut_chips(self.layout, list(scenes), chosen.chips, Split.of(chosen))

    def fit(self, variant):
        config = settings(variants=[variant])
        for kind in config.variants[0].context:
            write_context(self.layout, kind, self.scenes)
        return fit_variant(self.layout, config.variants[0], config.clahe)

    def small_project(self):
        """Two scenes of one town, as far as the `global` variant."""
        truth = town(200)
        self.grid(write_tif(self.folder / "truth.tif", truth))
        for index, scene in enumerate("ab"):
            dsm = write_tif(
                self.folder / f"{scene}.tif", stereo_like(truth, index), placed(east=index)
            )
            self.errors(dsm, scene, max_shift=3)
        self.chips("ab", size=32)
        self.fit("global")
        return self
