# The evolutionary search. Its journal and model are not declared, so no rerun can delete them.


rule run_search:
    """Evolve networks on dask, then train, score and save the champion."""
    input:
        layout.normalization("{variant}"),
        layout.chips(),
        stamp_flag=flag_for("run_search"),
    output:
        layout.search("{variant}") / SUMMARY,
        touch(layout.search("{variant}") / FINISHED),
        stamp_of(layout.search("{variant}") / SUMMARY),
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
        command=command_of(
            "run_search",
            settings=lambda wildcards: as_json(Method.of(settings, wildcards.variant)),
            budget={key: config["search"][key] for key in ("births", "champion_factor")},
            versions={"births": BIRTHS_VERSION, "champion": CHAMPION_VERSION},
        ),
    shell:
        "{params.command:q}"


rule search:
    input:
        expand(rules.run_search.output, variant=VARIANTS),
