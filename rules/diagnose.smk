# Is it the model or the data? Finished trainings are kept in an undeclared folder.

from delemera.core.stages import BIRTHS_VERSION
from delemera.diagnosis.plan import Plan, trial_count


rule audit_scenes:
    """Look for faults that training cannot reveal."""
    input:
        layout.scene_table(),
        [layout.errors(scene) for scene in SCENES],
        [layout.surface(scene) for scene in SCENES],
        [layout.aligned_water(scene) for scene in SCENES],
        [layout.truth(site) for site in project.table.sites],
        pairs=PAIRS,
    output:
        layout.audit(),
    log:
        log_of("audit"),
    benchmark:
        benchmark_of("audit")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=1000 + 5 * len(SCENES),
        runtime=10 + len(SCENES) // 15,
    params:
        table={"ids": SCENES},
        always_masks=all(variant["mask_water"] for variant in config["variants"]),
    script:
        "../scripts/audit_scenes.py"


rule run_trials:
    """Train the paired runs and the controls on dask, and score each variant's champion."""
    input:
        rules.normalize.input,
        layout.chips(),
        searches(),
    output:
        layout.trials(),
    log:
        log_of("trials"),
    benchmark:
        benchmark_of("trials")
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
        trainings=trial_count(settings),
    params:
        settings=as_json(Plan.of(settings)),
        variants={"names": VARIANTS},
        trainer=BIRTHS_VERSION,
        config=search_config,
        command=lambda wildcards, output: [job_python(), str(SCRIPTS / "run_trials.py")],
    shell:
        "{params.command:q} --config-json {params.config:q} --cores {threads} --log {log:q}"


rule write_verdict:
    """Judge each variant, compare them in pairs, and rank the findings."""
    input:
        layout.trials(),
        layout.audit(),
        layout.chip_table(),
    output:
        layout.verdict(),
    log:
        log_of("verdict"),
    benchmark:
        benchmark_of("verdict")
    localrule: True
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
    params:
        margin=config["diagnose"]["margin"],
        confidence=config["diagnose"]["confidence"],
    script:
        "../scripts/write_verdict.py"


rule audit:
    input:
        layout.audit(),


rule diagnose:
    input:
        searches(),
        layout.verdict(),
