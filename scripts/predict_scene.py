"""Rate one scene that has no truth, with one variant's champion."""

from pathlib import Path
from typing import Any

from delemera.core.job import run_rule
from delemera.core.layout import Layout
from delemera.prediction.stage import predict_scene


def main(job: Any) -> None:
    layout, names = Layout(Path(job.config["results"])), job.wildcards
    predict_scene(layout, names.variant, names.scene, job.params.scene, job.config["strict"])


run_rule(main, globals())
