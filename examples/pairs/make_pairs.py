"""Write a folder of made-up chips with their error maps: dsm/00000.npy, error/00000.npy and so on.

The error is larger on roofs and at their edges, so a network has something to learn.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np


def make_pair(rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A DSM and its signed error, in metres."""
    rows, columns = np.indices((side, side))
    truth = rng.uniform(20, 25) + rng.normal(0, 0.02) * rows + rng.normal(0, 0.02) * columns
    ground = truth.copy()
    for _ in range(1 + side**2 // 1000):
        (top, left), (height, width) = rng.integers(0, side - 6, 2), rng.integers(6, 20, 2)
        truth[top : top + height, left : left + width] = ground[top, left] + rng.uniform(4, 12)
    noise = rng.standard_normal(truth.shape) * np.where(truth > ground + 2, 0.8, 0.15)
    dsm = cv2.GaussianBlur(truth, (0, 0), 1) + noise
    return dsm.astype(np.float32), (dsm - truth).astype(np.float32)


def save(path: Path, metres: np.ndarray) -> None:
    """A PNG holds only whole numbers from 0, so it gets the size in centimetres."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, metres)
    elif path.suffix == ".png":
        cv2.imwrite(str(path), np.abs(100 * metres).round().astype(np.uint16))
    else:
        cv2.imwrite(str(path), metres)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--side", type=int, default=64, help="in pixels")
    parser.add_argument("--format", choices=["npy", "tif", "png"], default="npy")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    for number in range(arguments.count):
        for name, values in zip(("dsm", "error"), make_pair(rng, arguments.side), strict=True):
            save(arguments.folder / name / f"{number:05}.{arguments.format}", values)


if __name__ == "__main__":
    main()
