"""What a pair's record says of its values, gathered block by block."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from delemera.core.errors import InputError
from delemera.geodata.pairs.records import PairRecord
from delemera.geodata.statistics import ErrorStatistics

_SAMPLES_A_BLOCK, _HIGH_METRES = 1024, 2.0


class Summary:
    def __init__(self) -> None:
        self._statistics = ErrorStatistics()
        self._samples: dict[str, list[np.ndarray]] = defaultdict(list)
        self._is_signed = False

    def add(self, layers: dict[str, np.ndarray], error: np.ndarray) -> None:
        self._statistics.add(error, np.zeros_like(error))
        self._is_signed |= bool((error < 0).any())
        known = np.flatnonzero(np.isfinite(error))
        known = known[:: 1 + len(known) // _SAMPLES_A_BLOCK]
        for name, values in (layers | {"error": error}).items():
            self._samples[name].append(values.ravel()[known])

    def added_to(self, record: PairRecord, error_map: str) -> PairRecord:
        statistics = self._statistics.record().known()
        if not statistics["pixels"]:
            cause = "has no valid pixel where its DSM has a height"
            raise InputError(error_map, cause, "Check `error_map`, its nodata and `exclude`.")
        # Completeness counts the truth's ground, which is unknown here.
        del statistics["completeness"]
        samples = {name: np.concatenate(parts) for name, parts in self._samples.items()}
        layers = tuple(name for name in samples if name != "error")
        heights, errors = samples.pop("dsm"), samples.pop("error")
        is_high = statistics["median"] > _HIGH_METRES
        return replace(
            record,
            layers=layers,
            levels={name: _level(values) for name, values in samples.items()},
            statistics=statistics,
            is_signed=self._is_signed,
            resembles_heights=is_high
            and bool((np.abs(heights - errors) < errors / 4).mean() > 0.5),
        )


def _level(values: np.ndarray) -> float:
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[int(0.95 * len(sizes))]) if len(sizes) else 0.0
