"""Sizes past which an input is refused at once. docs/inputs.md states them."""

RASTER_SIDE = 500_000
RASTER_PIXELS = 20_000_000_000
RASTER_BANDS = 256
LOOSE_VALUES = 2**25
POINTS_PER_SITE = 20_000_000_000
TABLE_ROWS = 100_000
TABLE_BYTES = 256 * 2**20
CODE_DATA_BYTES = 256 * 2**20
