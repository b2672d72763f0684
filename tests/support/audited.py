"""A site of three scenes, in which a test plants a fault."""

import json

import numpy as np
from scipy import ndimage

from delemera.audit.stage import audit_scenes
from delemera.core.records import as_json
from tests.support.files import stereo_like, town, write_tif
from tests.support.stages import Stages

TRUTH = town(240)


def ortho(seed, truth=TRUTH):
    """Each roof has its own grey, brighter or darker than the ground, and all is noisy."""
    roofs, count = ndimage.label(truth > 24)
    greys = np.append(110, np.random.default_rng(0).choice([40, 70, 160, 200], count))
    noise = np.random.default_rng(seed).normal(0, 10, truth.shape)
    return (greys[roofs] + noise).clip(1, 255).astype("u1")


class Site(Stages):
    def add(self, scene, dsm=None, transform=None, water=None, site="site", **orthos):
        seed = ord(scene)
        dsm = stereo_like(TRUTH, seed) if dsm is None else dsm.astype("f4")
        images = {"left": ortho(seed), "right": ortho(seed + 100)} | orthos
        paths = {
            side: write_tif(self.folder / f"{scene}_{side}.tif", image, transform)
            for side, image in images.items()
            if image is not None
        }
        mask = water is not None and write_tif(self.folder / "water.tif", water.astype("u1"))
        path = write_tif(self.folder / f"{scene}.tif", dsm, transform)
        self.errors(path, scene, mask or None, max_shift=3, orthos=paths, site=site)

    def add_truth(self, name, heights, transform=None, **overrides):
        path = write_tif(self.folder / f"{name}.tif", heights.astype("f4"), transform)
        self.grid(path, site=name, **overrides)

    def findings(self, always_masks=False, scenes="abc"):
        audit = as_json(audit_scenes(self.layout, list(scenes), always_masks, 3))
        return json.loads(json.dumps(audit))["findings"]

    def only_finding(self, kind, scenes):
        """The last scene's evidence, with the finding's patch, remedy and whether it corrupts."""
        (found,) = self.findings()
        assert (found["kind"], found["scenes"]) == (kind, list(scenes))
        assert found["stage"] and found["remedy"] and scenes[-1] in found["summary"]
        about = {"corrupts": found["corrupts_scores"], "patch": found["patch"]}
        return found["evidence"][scenes[-1]] | about | {"remedy": found["remedy"]}
