"""Stacks of DSM files, registered or fused by their median."""

import json
from types import SimpleNamespace

import numpy as np
import rasterio
from scipy import ndimage

import delemera
from delemera.cluster.pool import ThreadPool
from delemera.inputs.scene_table import Scene
from delemera.inputs.sources import Source
from delemera.stack.registration import Survey


def noise(seed, shape, metres=0.15, width=0):
    """White, or like a matcher's if it is `width` pixels wide."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return (metres * field / field.std()).astype(np.float32)


def registered(files):
    pool = ThreadPool.of(1)
    scenes = [Scene(file.stem, "", Source("dsm", str(file))) for file in files]
    return Survey.of(scenes, pool).registered(pool)


def fused(dsms, output, model="median", **options):
    warnings = delemera.fuse(model, dsms, output, **options)
    with rasterio.open(output) as raster:
        heights, count, bound, spread = raster.read()
        return SimpleNamespace(
            heights=heights,
            count=count,
            bound=bound,
            spread=spread,
            transform=raster.transform,
            offsets=json.loads(raster.tags()["DELEMERA_OFFSETS"]),
            warnings=" ".join(warnings),
        )


def moves(offset):
    return [offset[key] for key in ("dx", "dy", "dz")]
