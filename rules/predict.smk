# Error maps for the scenes that have no truth. No other rule depends on those scenes.


rule register_dsms:
    """Register the DSMs to each other, for the predictions that read `others`."""
    input:
        stamp_flag=flag_for("register_dsms"),
    output:
        layout.stack(),
        stamp_of(layout.stack()),
    log:
        log_of("register_dsms"),
    benchmark:
        benchmark_of("register_dsms")
    conda:
        "../envs/predict.yaml"
    threads: workflow.cores
    resources:
        mem_mb=2000,
        runtime=10 + (len(SCENES) + len(project.table.without_truth)) // 30,
    params:
        command=command_of(
            "register_dsms",
            rows=lambda wildcards: project.stack_rows(),
            stamps=lambda wildcards: project.stack_stamps(),
        ),
    shell:
        "{params.command:q}"


rule predict_scene:
    """Rate a DSM with a variant's champion."""
    input:
        rules.run_search.output,
        lambda wildcards: project.inputs("predict", wildcards.scene),
        stack_for,
        stamp_flag=flag_for("predict_scene"),
    output:
        layout.prediction("{variant}", "{scene}"),
        record_of(layout.prediction("{variant}", "{scene}")),
        stamp_of(layout.prediction("{variant}", "{scene}")),
    log:
        log_of("predict/{variant}/{scene}"),
    benchmark:
        benchmark_of("predict/{variant}/{scene}")
    conda:
        "../envs/predict.yaml"
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        command=command_of(
            "predict_scene",
            scene=lambda wildcards: project.prediction_params(wildcards.scene),
            stamps=lambda wildcards: project.stamps("predict", wildcards.scene),
            strict=config["strict"],
        ),
    shell:
        "{params.command:q}"


rule predict:
    input:
        [
            layout.prediction(variant, scene)
            for variant in VARIANTS
            for scene in project.table.without_truth
        ],
