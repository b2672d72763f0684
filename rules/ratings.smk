# With no truth in the table, the base model rates and fuses the DSMs.

UNRATED = list(project.table.without_truth)


rule rate_scene:
    """Map one DSM's error, and give its part in the fusion."""
    input:
        lambda wildcards: project.inputs("predict", wildcards.scene),
        layout.dsm_list(),
        stamp_flag=flag_for("rate_scene"),
    output:
        layout.rating("{scene}"),
        record_of(layout.rating("{scene}")),
        layout.vote("{scene}"),
        stamp_of(layout.rating("{scene}")),
    log:
        log_of("rate/{scene}"),
    benchmark:
        benchmark_of("rate/{scene}")
    conda:
        "../envs/predict.yaml"
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        command=command_of(
            "rate_scene",
            scene=lambda wildcards: project.prediction_params(wildcards.scene),
            stamps=lambda wildcards: project.stamps("predict", wildcards.scene),
            strict=config["strict"],
        ),
    shell:
        "{params.command:q}"


rule rank_dsms:
    """Rank the DSMs, and write their page."""
    input:
        [layout.rating(scene) for scene in UNRATED],
        stamp_flag=flag_for("rank_dsms"),
    output:
        layout.ratings() / "ratings.csv",
        layout.ratings() / "report.html",
        stamp_of(layout.ratings() / "ratings.csv"),
    log:
        log_of("rank"),
    benchmark:
        benchmark_of("rank")
    conda:
        "../envs/predict.yaml"
    resources:
        mem_mb=2000,
        runtime=10 + len(UNRATED) // 30,
    params:
        command=command_of("rank_dsms", table={"ids": UNRATED}),
    shell:
        "{params.command:q}"


rule fuse_dsms:
    """Register the DSMs to each other, and merge them."""
    input:
        [layout.rating(scene) for scene in UNRATED],
        stamp_flag=flag_for("fuse_dsms"),
    output:
        layout.fused(),
        record_of(layout.fused()),
        stamp_of(layout.fused()),
    log:
        log_of("fuse"),
    benchmark:
        benchmark_of("fuse")
    conda:
        "../envs/predict.yaml"
    resources:
        mem_mb=4000,
        runtime=20 + len(UNRATED) // 15,
    params:
        command=command_of("fuse_dsms", table={"ids": UNRATED}),
    shell:
        "{params.command:q}"


rule rate:
    input:
        rules.rank_dsms.output,


rule fuse:
    input:
        rules.fuse_dsms.output,
