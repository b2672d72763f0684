# Folds by site, scene or block. Their searches and trainings are kept in an undeclared folder.


rule run_folds:
    """Fit, train and score every variant in every fold, and pool the scores."""
    input:
        rules.normalize.input,
        layout.chips(),
        stamp_flag=flag_for("run_folds"),
    output:
        layout.fold_table("csv"),
        layout.fold_table("json"),
        stamp_of(layout.fold_table("csv")),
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
        command=command_of(
            "run_folds",
            settings=lambda wildcards: fold_recipe(),
            trainer=[BIRTHS_VERSION, CHAMPION_VERSION],
        ),
    shell:
        "{params.command:q}"


rule cross_validate:
    input:
        rules.run_folds.output,
