"""How often `limited_by` names what was planted, whether leaks are caught, and which bands win.

python -m benchmarks.own_pipeline.limits FOLDER RESULTS ... [--seeds N] [--only CASE ...]
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from scipy import ndimage

from benchmarks.own_pipeline.quick import (
    PLANTED,
    copy_of,
    diagnose,
    parser_for,
    rate,
    verdicts_of,
)
from delemera.core.files import Record
from delemera.core.layout import Layout
from delemera.diagnosis.verdict import Verdict

Rng = np.random.Generator
_UNCURVED = {"diagnose": {"curves": False}}


def _read(layout: Layout, name: str) -> np.ndarray:
    return np.asarray(zarr.open_array(layout.chips() / name)[:])


def _write(layout: Layout, name: str, values: np.ndarray) -> None:
    group = zarr.open_group(layout.chips(), mode="r+", use_consolidated=False)
    group.create_array(name, data=values, chunks=group["dsm"].chunks, overwrite=True)
    zarr.consolidate_metadata(layout.chips())


def _patches(layout: Layout, rng: Rng) -> np.ndarray:
    noise = rng.standard_normal(_read(layout, "dsm").shape, np.float32)
    smooth: np.ndarray = ndimage.gaussian_filter(noise, (0, 2, 2))
    return smooth / smooth.std()


def _variant(**keys: object) -> Record:
    return {"variants": [{"name": "mine", **keys}]}


def _against_plain(band: str) -> Record:
    with_band = {"name": "mine", "inputs": ["dsm", "left", "right", band]}
    return {"variants": [with_band, "global"]} | _UNCURVED


def small_network(layout: Layout, rng: Rng) -> Record:
    return _variant(network=f"{PLANTED}:one_layer")


def learning_rate(layout: Layout, rng: Rng) -> Record:
    return _variant() | {
        "search": {"genes": {"learning_rate": [float(rng.choice([1e-5, 5e-5]))] * 2}}
    }


def little_ground(layout: Layout, rng: Rng) -> Record:
    return _variant() | {"chips": {"split": {"train": 0.04, "validation": 0.36, "test": 0.6}}}


def harmful_step(layout: Layout, rng: Rng) -> Record:
    return _variant(steps=[f"{PLANTED}:{rng.choice(['clahe', 'stretch', 'shift'])}"])


def no_signal(layout: Layout, rng: Rng) -> Record:
    """The labels are drawn afresh, with no regard to any input."""
    error = _read(layout, "error")
    _write(layout, "error", np.where(np.isfinite(error), 3 * _patches(layout, rng), error))
    return _variant()


def band_from_truth(layout: Layout, rng: Rng) -> Record:
    truth = _read(layout, "dsm") - _read(layout, "error")
    _write(layout, "prior", truth / 0.3048 + 0.05 * _patches(layout, rng))
    return _variant(inputs=["dsm", "prior"]) | _UNCURVED


def chips_on_both_sides(layout: Layout, rng: Rng) -> Record:
    """A tenth of the chips become flipped copies of others."""
    count = len(_read(layout, "dsm"))
    copies, originals = rng.permutation(count)[: count // 10 * 2].reshape(2, -1)
    for name in ("dsm", "left", "right", "error", "valid", "water"):
        values = _read(layout, name)
        values[copies] = values[originals, ::-1]
        _write(layout, name, values)
    return _variant() | _UNCURVED


def informative_band(layout: Layout, rng: Rng) -> Record:
    """As a matcher's cost, it follows the size of the error loosely."""
    size = np.log1p(np.abs(np.nan_to_num(_read(layout, "error"))))
    _write(layout, "cost", ndimage.gaussian_filter(size, (0, 2, 2)) + _patches(layout, rng))
    return _against_plain("cost")


def noise_band(layout: Layout, rng: Rng) -> Record:
    _write(layout, "noise", _patches(layout, rng))
    return _against_plain("noise")


def _limit(verdict: Verdict) -> str:
    return str(verdict.variants["mine"].limited_by)


def _leak(verdict: Verdict) -> str:
    return "leakage" if any(f.kind == "leakage" for f in verdict.findings) else "no leakage"


def _contest(verdict: Verdict) -> str:
    wins = any(pair.significant and pair.better == "mine" for pair in verdict.comparisons)
    return f"{'wins' if wins else 'no win'}, {_leak(verdict)}"


# How each is planted, what is read from its verdict, and what that should be.
CASES: dict[str, tuple[Callable[[Layout, Rng], Record], Callable[[Verdict], str], str]] = {
    "small_network": (small_network, _limit, "model"),
    "learning_rate": (learning_rate, _limit, "model"),
    "little_ground": (little_ground, _limit, "ground"),
    "harmful_step": (harmful_step, _limit, "preprocessing"),
    "no_signal": (no_signal, _limit, "inputs"),
    "band_from_truth": (band_from_truth, _leak, "leakage"),
    "chips_on_both_sides": (chips_on_both_sides, _leak, "leakage"),
    "informative_band": (informative_band, _contest, "wins, no leakage"),
    "noise_band": (noise_band, _contest, "no win, no leakage"),
}


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path
    results: Path
    seed: int


def run(case: Case) -> Verdict:
    layout = copy_of(case.results, case.folder)
    config = CASES[case.name][0](layout, np.random.default_rng(case.seed))
    return diagnose(layout, config | {"seed": case.seed})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=6, help="for each case, over all sites")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    sites = arguments.results
    cases = [
        Case(name, folder / f"{name}-{seed}", sites[seed % len(sites)], seed)
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        for name in arguments.only
    ]
    outcomes = defaultdict(list)
    for case, verdict in verdicts_of(run, {c.folder: c for c in cases}, arguments.jobs):
        _, read, expected = CASES[case.name]
        outcomes[case.name].append(read(verdict) == expected)
        why = verdict.variants["mine"].limit_reason
        print(case.folder.name, case.results, "->", read(verdict), f"({why})", flush=True)
    print(json.dumps({name: rate(found) for name, found in outcomes.items()}, indent=2))


if __name__ == "__main__":
    main()
