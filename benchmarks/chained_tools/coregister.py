"""coregister.py SITE SCENE ...: xdem's Nuth and Kääb with the LiDAR as reference, and the errors.

One scene reads what gdalwarp made. Several share one import and both cores, and xdem warps.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import xdem

SITE, *SCENES = sys.argv[1:]
OPTIONS = {"COMPRESS": "DEFLATE", "ZLEVEL": "1"}


def coregister(scene: str) -> None:
    dsm = xdem.DEM(f"{SITE}/dsm/{scene}.tif")
    if len(SCENES) == 1:
        truth = xdem.DEM(f"reprojected/{scene}.tif")
    else:
        truth = xdem.DEM("truth.tif").reproject(dsm, resampling="bilinear", n_threads=1)
    method = xdem.coreg.NuthKaab(max_iterations=60, subsample=100_000)
    aligned = method.fit_and_apply(truth, dsm, random_state=0)
    aligned.to_file(f"aligned/{scene}.tif", co_opts=OPTIONS)
    (aligned - truth).to_file(f"errors/{scene}.tif", co_opts=OPTIONS)
    found = method.meta["outputs"]["affine"]
    shift = {f"d{axis}": -float(found[f"shift_{axis}"]) for axis in "xyz"}
    Path(f"aligned/{scene}.json").write_text(json.dumps(shift))


if len(SCENES) == 1:
    coregister(SCENES[0])
else:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(coregister, SCENES, chunksize=1)
