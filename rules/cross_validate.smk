# Folds by site, scene or block. Their searches and trainings are kept in an undeclared folder.

from delemera.core.stages import BIRTHS_VERSION, CHAMPION_VERSION


rule run_folds:
    """Fit, train and score every variant in every fold, and pool the scores."""
    input:
        rules.normalize.input,
        layout.chips(),
    output:
        layout.fold_table("csv"),
        layout.fold_table("json"),
    log:
        log_of("cross_validation"),
    benchmark:
        benchmark_of("cross_validation")
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
    params:
        settings=lambda wildcards: fold_recipe(),
        trainer=[BIRTHS_VERSION, CHAMPION_VERSION],
        config=search_config,
        command=lambda wildcards, output: [job_python(), str(SCRIPTS / "run_folds.py")],
    shell:
        "{params.command:q} --config-json {params.config:q} --cores {threads} --log {log:q}"


rule cross_validate:
    input:
        rules.run_folds.output,
