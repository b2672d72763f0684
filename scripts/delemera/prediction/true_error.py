"""A scene's true error, by the workflow's own stages, for the commands that have no project."""

from delemera.config.settings import Settings
from delemera.core.layout import Layout
from delemera.geodata.align.stage import align_scene
from delemera.geodata.error_maps import map_errors
from delemera.geodata.records import SceneRecord
from delemera.geodata.reproject import reproject_scene
from delemera.inputs.scene_table import Scene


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
