# Error maps for the scenes that have no truth. No other rule depends on those scenes.


rule predict_scene:
    """Rate a DSM with a variant's champion."""
    input:
        rules.run_search.output,
        lambda wildcards: project.inputs("predict", wildcards.scene),
    output:
        layout.prediction("{variant}", "{scene}"),
        record_of(layout.prediction("{variant}", "{scene}")),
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
        scene=lambda wildcards: project.prediction_params(wildcards.scene),
        stamps=lambda wildcards: project.stamps("predict", wildcards.scene),
        strict=config["strict"],
    script:
        "../scripts/predict_scene.py"


rule predict:
    input:
        [
            layout.prediction(variant, scene)
            for variant in VARIANTS
            for scene in project.table.without_truth
        ],
