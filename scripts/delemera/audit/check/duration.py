"""About how long a first run takes."""

from dataclasses import dataclass

from delemera.config.settings import Settings

# Seconds on one core of the machine in docs/performance.md.
_A_POINT, _A_TRUTH_PIXEL, _A_DSM_PIXEL = 0.35e-6, 0.2e-6, 1.0e-6
_A_SCENE, _A_LOOSE_PAIR, _A_RUN = 2.0, 0.005, 40.0
_A_GFLOP, _A_QUICK_TRIAL, _A_TRIAL = 0.06, 2.5, 3.5
# In paired runs: the champion with its rivals, the controls and the learning curves.
_TRIALS_BESIDES_RUNS = 30


@dataclass
class Workload:
    points: int = 0
    truth_pixels: int = 0
    scenes: int = 0
    dsm_pixels: int = 0
    loose_pairs: int = 0


def _in_words(seconds: float) -> str:
    unit, length = ("minute", 60) if seconds < 90 * 60 else ("hour", 3600)
    count = max(1, round(seconds / length))
    count = count if count < 20 else 5 * round(count / 5)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def _search_seconds(settings: Settings, cores: int) -> float | None:
    """None if nothing bounds a birth's cost."""
    search, gflops = settings.search, settings.training.max_gflops
    if gflops is None:
        return None
    birth = gflops * _A_GFLOP
    births = search.births * birth / min(search.workers or cores, cores)
    if search.time_limit:
        births = min(births, 60 * search.time_limit)
    return len(settings.variants) * (births + search.champion_factor * birth)


def describe_duration(work: Workload, settings: Settings, cores: int) -> str:
    sites = work.points * _A_POINT + work.truth_pixels * _A_TRUTH_PIXEL
    data = _A_RUN + (sites + work.scenes * _A_SCENE + work.dsm_pixels * _A_DSM_PIXEL) / cores
    data += work.loose_pairs * _A_LOOSE_PAIR
    chains = sum(max(1, 2 * len(variant.steps)) for variant in settings.variants)
    trials = chains * settings.diagnose.runs + len(settings.variants) * _TRIALS_BESIDES_RUNS
    quick = _in_words(data + trials * _A_QUICK_TRIAL / min(cores, trials))
    start = f"On {cores} CPU core{'' if cores == 1 else 's'}, a first run takes"
    if settings.diagnose.quick:
        return f"{start} roughly {quick}."
    if (search := _search_seconds(settings, cores)) is None:
        whole = f"{_in_words(data)} to its search, which `training.max_gflops` does not bound"
    else:
        whole = _in_words(data + search + trials * _A_TRIAL / min(cores, trials))
    return f"{start} roughly {whole}. With `diagnose.quick`, it takes {quick}."
