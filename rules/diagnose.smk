# Is it the model or the data? Finished trainings are kept in an undeclared folder.


rule audit_scenes:
    """Look for faults that training cannot reveal."""
    input:
        layout.scene_table(),
        [layout.errors(scene) for scene in SCENES],
        [layout.surface(scene) for scene in SCENES],
        [layout.aligned_water(scene) for scene in SCENES],
        [layout.truth(site) for site in project.table.sites],
        PAIRS,
        stamp_flag=flag_for("audit_scenes"),
    output:
        layout.audit(),
        stamp_of(layout.audit()),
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
        command=command_of(
            "audit_scenes",
            table={"ids": SCENES},
            always_masks=all(variant["mask_water"] for variant in config["variants"]),
        ),
    shell:
        "{params.command:q}"


rule run_trials:
    """Train the paired runs and the controls on dask, and score each variant's champion."""
    input:
        rules.normalize.input,
        layout.chips(),
        searches(),
        stamp_flag=flag_for("run_trials"),
    output:
        layout.trials(),
        stamp_of(layout.trials()),
    log:
        log_of("trials"),
    benchmark:
        benchmark_of("trials")
    retries: DIAGNOSIS_RETRIES
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
        trainings=trial_count(settings),
    params:
        command=command_of(
            "run_trials",
            settings=as_json(Plan.of(settings)),
            variants={"names": VARIANTS},
            trainer=BIRTHS_VERSION,
        ),
    shell:
        "{params.command:q}"


rule write_verdict:
    """Judge each variant, compare them in pairs, and rank the findings."""
    input:
        layout.trials(),
        layout.audit(),
        layout.chip_table(),
        layout.prediction_checks(),
        stamp_flag=flag_for("write_verdict"),
    output:
        layout.verdict(),
        stamp_of(layout.verdict()),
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
        command=command_of(
            "write_verdict",
            margin=config["diagnose"]["margin"],
            confidence=config["diagnose"]["confidence"],
        ),
    shell:
        "{params.command:q}"


rule audit:
    input:
        layout.audit(),


rule diagnose:
    input:
        searches(),
        layout.verdict(),


rule run_comparison:
    """For `delemera fix`: train on a mended project and on its original, in pairs."""
    input:
        rules.normalize.input,
        layout.chips(),
        layout.comparison_order(),
        stamp_flag=flag_for("run_comparison"),
    output:
        layout.gains(),
        stamp_of(layout.gains()),
    log:
        log_of("comparison"),
    benchmark:
        benchmark_of("comparison")
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
        trainings=2 * settings.diagnose.runs * len(VARIANTS),
    params:
        command=command_of("run_comparison", settings=as_json(Plan.of(settings))),
    shell:
        "{params.command:q}"
