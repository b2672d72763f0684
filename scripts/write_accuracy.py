"""Write accuracy.csv and accuracy.html."""

from delemera.core.job import RuleJob, run_rule
from delemera.reporting.accuracy_page import write_accuracy


def main(job: RuleJob) -> None:
    write_accuracy(job.layout, job.params["table"]["ids"], job.params["table"]["without_truth"])


run_rule(main)
