# Folds by site, scene or block. Their searches and trainings are kept in an undeclared folder.

from delemera.core.stages import BIRTHS_VERSION, CHAMPION_VERSION
from delemera.diagnosis.plan import Plan
from delemera.search.fingerprint import Method


def fold_recipe():
    """What makes the table out of date, beside the chips and the variants."""
    recipe = {"folds": config["cross_validation"], "confidence": config["diagnose"]["confidence"]}
    recipe["champion_factor"] = config["search"]["champion_factor"]
    if settings.searches_folds:
        methods = {name: as_json(Method.of(settings, name)) for name in VARIANTS}
        return recipe | {"births": config["search"]["births"], "searches": methods}
    trials = {name: as_json(Plan.of(settings).fold(name)) for name in VARIANTS}
    return recipe | {"training": config["training"], "trials": trials}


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
