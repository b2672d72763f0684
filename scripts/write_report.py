"""Write report.html."""

from delemera.config.loading import resolve_settings
from delemera.core.job import RuleJob, run_rule
from delemera.reporting.report import write_report
from delemera.reporting.results import Results


def main(job: RuleJob) -> None:
    settings = resolve_settings(job.config)
    layout = job.layout
    results = Results(
        layout, job.params["table"]["ids"], settings.clahe, job.reads(layout.pairs().root)
    )
    write_report(results, settings, job.params["table"]["without_truth"])


run_rule(main)
