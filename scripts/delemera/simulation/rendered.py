"""Stacks from real matching: pairs of images are rendered, and then matched."""

import cv2
import numpy as np

from delemera.dataset.bands import HEIGHTS
from delemera.dataset.derived import local_mean
from delemera.dataset.stack_summary import filled
from delemera.simulation.landscape import CELL, KINDS, Landscape, noise
from delemera.simulation.stereo import ImageGrid, Matcher, centres, dsm_and_orthos, render, sample
from delemera.simulation.town import DATUM_METRES, MARGIN

# The stereo code works in the demo's units. A site's `scale` is the metres in one of those.
_SIDE_PIXELS = 264
_SCALES = (1, 1, 1, 1, 1, 1, 1, 1.4, 2, 5, 1)
# DSM pixels in those units. s2p grids about as finely as its images are sampled.
_PIXELS = (0.5, 0.5, 0.3, 0.5, 0.3, 0.5, 0.25, 0.5)
_HARDSHIPS = (1.6, 1, 1, 1.6, 1, 1, 1.6)
_PAIRS = 9


class _Pipeline:
    """One site's matcher and what follows it."""

    def __init__(self, rng: np.random.Generator, pixel: float, low: float, high: float) -> None:
        self.pixel = pixel
        first = int(rng.choice([1, 2, 4, 8]))
        self.matcher = Matcher(
            lowest=low - rng.uniform(5, 35),
            highest=high + rng.uniform(8, 45),
            window=int(rng.choice([3, 3, 5, 5, 7])),
            smoothness=(first, int(rng.choice([3, 4, 8])) * first),
            uniqueness=int(rng.choice([0, 3, 8, 12])),
            speckle=int(rng.choice([0, 20, 50, 150])),
            mode=int(rng.choice([cv2.STEREO_SGBM_MODE_SGBM_3WAY, cv2.STEREO_SGBM_MODE_SGBM])),
        )
        self.step = rng.choice([0.01, 0.01, 0.03, 0.07, 0.3])
        self.median_side = int(rng.choice([1, 1, 1, 3, 5]))
        self.fills_holes = rng.random() < 0.1

    def finished(self, heights: np.ndarray) -> np.ndarray:
        known = np.isfinite(heights)
        whole = filled(heights)
        if self.median_side > 1:
            whole = cv2.medianBlur(whole, self.median_side)
        # Gridding at the images' own resolution leaves pinholes, which a pipeline closes.
        is_pinhole = (local_mean(known.astype(np.float32), 3) > 0.5) & (self.pixel < 0.4)
        is_kept = known | is_pinhole | self.fills_holes
        return np.where(is_kept, whole, np.float32(np.nan))


def _pair(
    land: Landscape, pipeline: _Pipeline, hardship: float, rng: np.random.Generator
) -> np.ndarray:
    """Render and match one DSM, in the demo's units. `hardship` sets the gap between dates."""
    side = len(land.terrain)
    base = rng.uniform(0.1, 0.5)
    middle = rng.uniform(-0.25, 0.25)
    leans = middle + base / 2, middle - base / 2
    frame = ImageGrid(side, rng.uniform(0, np.pi))
    season = hardship * rng.random()
    leafless = rng.random()
    sun = np.array([rng.uniform(-2.2, -0.9), rng.uniform(0.6, 1.1)])
    images = []
    for lean in leans:
        town = land.imaged(leafless + season * rng.uniform(-0.3, 0.3), season, rng)
        azimuth, elevation = sun + season * rng.uniform(-1, 1, 2) * [0.5, 0.25]
        haze = rng.uniform(0.05, 0.3 + 0.6 * season)
        town.heights = (town.heights / (land.cell / CELL) + DATUM_METRES).astype(np.float32)
        image = render(town, frame, lean, haze, (azimuth, elevation), rng)
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.9))
        if rng.random() < 0.03:
            cloud = (noise(rng, len(image), 200) - 0.6).clip(0, 0.5) * 2
            clouded = image * (1 - cloud) + 235 * cloud + rng.normal(0, 1, image.shape)
            image = clouded.astype(np.uint8)
        images.append(image)
    bands = dsm_and_orthos(images, leans, frame, pipeline.matcher, pipeline.pixel)
    # The cameras' models are never exact.
    bend = rng.uniform(0.05, 0.4) * noise(rng, len(bands[HEIGHTS]), 150)
    return pipeline.finished(bands[HEIGHTS] + bend)


def rendered_site(seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Give a site's true heights, and its DSMs as (DSM, y, x)."""
    cv2.setNumThreads(1)
    rng = np.random.default_rng([seed, number])
    kinds = [*KINDS, "suburb", "towers"]
    kind = kinds[number % len(kinds)]
    scale = _SCALES[number % len(_SCALES)]
    pixel = _PIXELS[number % len(_PIXELS)] if scale == 1 else 0.5
    side = round((_SIDE_PIXELS * pixel + 2 * MARGIN) / CELL)
    land = Landscape(KINDS[kind], side, CELL * scale, rng)
    surveyed = land.surveyed(rng)
    low, high = np.quantile(surveyed, [0, 1]) / scale
    pipeline = _Pipeline(rng, pixel, low, high)
    hardship = rng.uniform(0.25, 1.3) * _HARDSHIPS[number % len(_HARDSHIPS)]
    pairs = [_pair(land, pipeline, hardship, rng) for _ in range(_PAIRS)]
    highest = cv2.dilate(surveyed, np.ones((2, 2), np.uint8)) if pixel > 0.4 else surveyed
    if scale > 1.5:
        # What serves as truth at such sizes is itself coarse.
        highest = cv2.GaussianBlur(highest, (0, 0), rng.uniform(0.7, 2.5))
    east, south = centres(len(pairs[0]), pixel)
    # The dilation moved the truth by half a cell, and no alignment is exact.
    dx, dy = MARGIN + (CELL / 2 if pixel > 0.4 else 0) + rng.normal(0, 0.15, 2)
    truth = sample(highest, east + dx, south + dy, CELL, cv2.INTER_NEAREST)
    heights = (np.stack(pairs) - DATUM_METRES) * scale
    return truth, np.asarray((heights / pipeline.step).round() * pipeline.step, np.float32)
