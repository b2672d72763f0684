"""What `local` needs of a whole scene: the level of its ground, and its orthos' statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from rasterio.windows import Window

from delemera.dataset.bands import HEIGHTS, ORTHOS, Bands, deviation_of, level_of
from delemera.dataset.ground import Ground
from delemera.dataset.moments import Moments, Sums
from delemera.geodata.raster.grid import BLOCK
from delemera.geodata.raster.warp import Reader


@dataclass(frozen=True)
class Surroundings:
    ground: Ground
    orthos: dict[str, Moments]

    @classmethod
    def of(cls, readers: Mapping[str, Reader], shape: tuple[int, int], pixel_size: float) -> Self:
        """Each band's reader gives NaN outside. Orthos count only where there is a height."""
        sums = {side: Sums() for side in ORTHOS if side in readers}
        for top in range(0, shape[0] if sums else 0, BLOCK):
            for left in range(0, shape[1], BLOCK):
                window = Window(left, top, min(BLOCK, shape[1] - left), min(BLOCK, shape[0] - top))
                has_height = np.isfinite(readers[HEIGHTS](window))
                for side, found in sums.items():
                    found.add(readers[side](window)[has_height])
        ground = Ground.under(readers[HEIGHTS], shape, pixel_size)
        return cls(ground, {side: found.moments() for side, found in sums.items()})

    def read(self, window: Window) -> Bands:
        layers = {level_of(HEIGHTS): self.ground.read(window)}
        for side, moments in self.orthos.items():
            for name, value in (level_of, moments.mean), (deviation_of, moments.deviation):
                layers[name(side)] = np.broadcast_to(
                    np.float32(value), (window.height, window.width)
                )
        return layers
