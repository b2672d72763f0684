"""Tables of DSMs for the `echo` model, which predicts what each row tells it to."""

import csv

import numpy as np

from tests.support.files import write_tif


def row(folder, name, heights, predicted, *place, **columns):
    """`place` is the transform, and then the CRS."""
    cost = np.broadcast_to(2 * np.float32(predicted), heights.shape).astype(np.float32)
    write_tif(folder / f"{name}.tif", heights.astype(np.float32), *place, nodata=np.nan)
    write_tif(folder / f"{name}_cost.tif", cost, *place)
    return {"id": name, "dsm": f"{name}.tif", "band_cost": f"{name}_cost.tif", **columns}


def write_rows(path, rows):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(key for one in rows for key in one)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="") as stream:
        return {one["id"]: one for one in csv.DictReader(stream)}
