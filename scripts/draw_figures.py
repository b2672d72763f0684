"""Draw every figure from the stored results."""

from delemera.config.variants import ClaheSettings
from delemera.core.job import RuleJob, run_rule
from delemera.reporting.figures import draw_figures
from delemera.reporting.results import Results


def main(job: RuleJob) -> None:
    layout = job.layout
    clahe = ClaheSettings(**job.params["clahe"])
    draw_figures(Results(layout, job.params["table"]["ids"], clahe, job.reads(layout.pairs().root)))


run_rule(main)
