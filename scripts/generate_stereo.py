"""Make one of the demo's stereo DSMs."""

from delemera.core.job import RuleJob, run_rule
from delemera.simulation.stereo import write_scene
from delemera.simulation.town import make_town


def main(job: RuleJob) -> None:
    town = job.params["town"]
    paths = dict(zip(("dsm", "left", "right", "planted"), job.output, strict=True))
    settings = {"seed": town["seed"], "fill_holes": job.params["fill_holes"]}
    write_scene(make_town(**town), settings, int(job.wildcards["number"]), paths)


run_rule(main)
