"""Record where each DSM lies, for the predictions that read `others`."""

from delemera.core.job import RuleJob, run_rule
from delemera.inputs.sources import Source
from delemera.prediction.dsm_list import write_dsm_list


def main(job: RuleJob) -> None:
    sources = {name: Source(**source) for name, source in job.params["dsms"].items()}
    write_dsm_list(job.layout, sources)


run_rule(main)
