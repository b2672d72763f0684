# With no truth in the table, the base model rates and fuses the DSMs. Each job drives dask.

UNRATED = {
    "rows": lambda wildcards: project.stack_rows(with_inputs=True),
    "stamps": lambda wildcards: project.stack_stamps(with_inputs=True),
    "settings": {key: config[key] for key in ("grid", "reproject", "align", "strict")},
}
DELIVERY = {"fuse": config["fuse"], "fuse_stamps": lambda wildcards: project.fuse_stamps()}
RATINGS = layout.ratings() / "ratings.csv"


rule rate_dsms:
    """Map each DSM's error, rank the DSMs, and write their page."""
    input:
        stamp_flag=flag_for("rate_dsms"),
    output:
        RATINGS,
        layout.ratings() / "report.html",
        stamp_of(RATINGS),
    log:
        log_of("rate"),
    benchmark:
        benchmark_of("rate")
    conda:
        "../envs/predict.yaml"
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
    params:
        command=command_of("rate_dsms", "rate_and_fuse", **UNRATED),
    shell:
        "{params.command:q}"


rule fuse_dsms:
    """Register the DSMs to each other, and merge them. A job that fails keeps the last fusion."""
    input:
        stamp_flag=flag_for("fuse_dsms"),
    output:
        update(layout.fused()),
        record_of(layout.fused()),
        stamp_of(layout.fused()),
    log:
        log_of("fuse"),
    benchmark:
        benchmark_of("fuse")
    conda:
        "../envs/predict.yaml"
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
    params:
        command=command_of("fuse_dsms", "rate_and_fuse", **UNRATED, **DELIVERY),
    shell:
        "{params.command:q}"


rule rate_and_fuse:
    """Do the work of both rules above, in one pass over the DSMs."""
    input:
        stamp_flag=flag_for("fuse_dsms"),
    output:
        RATINGS,
        layout.ratings() / "report.html",
        stamp_of(RATINGS),
        update(layout.fused()),
        record_of(layout.fused()),
        stamp_of(layout.fused()),
        # Asking for this file chooses this rule, since the others have a rule of their own too.
        both=temp(touch(layout.root / ".rated_and_fused")),
    log:
        log_of("rate_and_fuse"),
    benchmark:
        benchmark_of("rate_and_fuse")
    conda:
        "../envs/predict.yaml"
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=config["cluster"]["walltime"],
    params:
        command=command_of("rate_and_fuse", stands_for=("rate_dsms", "fuse_dsms")),
    shell:
        "{params.command:q}"


ruleorder: rate_dsms > fuse_dsms > rate_and_fuse


rule rate:
    input:
        made_by("rate_dsms"),


rule fuse:
    input:
        made_by("fuse_dsms"),
