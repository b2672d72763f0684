"""Two methods that ran on the same sites and seeds."""

import math
import statistics
from dataclasses import dataclass

from scipy.stats import t as student


@dataclass(frozen=True)
class Gain:
    """The mean difference in skill, with Student's 95% interval if there are two pairs or more."""

    pairs: int
    mean: float
    interval: tuple[float, float] | None


def gain(ours: list[float], theirs: list[float]) -> Gain:
    differences = [one - other for one, other in zip(ours, theirs, strict=True)]
    count = len(differences)
    mean = statistics.mean(differences)
    if count < 2:
        return Gain(count, mean, None)
    margin = float(student.ppf(0.975, count - 1)) * statistics.stdev(differences) / math.sqrt(count)
    return Gain(count, mean, (mean - margin, mean + margin))
