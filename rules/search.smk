# The evolutionary search. Its journal and model are not declared, so no rerun can delete them.

from delemera.core.stages import BIRTHS_VERSION, CHAMPION_VERSION
from delemera.search.fingerprint import Method


rule run_search:
    """Evolve networks on dask, then train, score and save the champion."""
    input:
        layout.normalization("{variant}"),
        layout.chips(),
    output:
        layout.search("{variant}") / SUMMARY,
        touch(layout.search("{variant}") / FINISHED),
    log:
        log_of("search/{variant}"),
    benchmark:
        benchmark_of("search/{variant}")
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
    params:
        settings=lambda wildcards: as_json(Method.of(settings, wildcards.variant)),
        budget={key: config["search"][key] for key in ("births", "champion_factor")},
        versions={"births": BIRTHS_VERSION, "champion": CHAMPION_VERSION},
        config=search_config,
        command=lambda wildcards, output: [job_python(), str(SCRIPTS / "run_search.py")],
    shell:
        "{params.command:q} --config-json {params.config:q} --cores {threads} --log {log:q} "
        "-- {wildcards.variant:q}"


rule search:
    input:
        expand(rules.run_search.output, variant=VARIANTS),
