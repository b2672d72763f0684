"""Write scenes.csv."""

from delemera.core.job import RuleJob, run_rule
from delemera.geodata.pairs.records import pairs_read_by
from delemera.geodata.scene_summary import tabulate_scenes


def main(job: RuleJob) -> None:
    layout = job.layout
    pairs = pairs_read_by(job)
    tabulate_scenes(layout, job.params["table"]["ids"], job.params["strict"], pairs)


run_rule(main)
