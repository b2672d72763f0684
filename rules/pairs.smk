# Rows that bring their own error map. They may be many thousands, so none has a job of its own.

PAIRS = [layout.pairs().root] if project.table.pairs else []
# Many pairs are small ones.
PAIR_MINUTES = min(len(project.table.pairs) // 15, 90)


rule gather_pairs:
    """Read every ready-made pair, in metres and on one grid."""
    input:
        stamp_flag=flag_for("gather_pairs"),
    output:
        directory(layout.pairs().root),
        stamp_of(layout.pairs().root),
    log:
        log_of("pairs"),
    benchmark:
        benchmark_of("pairs")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=4000,
        runtime=30 + PAIR_MINUTES,
    params:
        command=command_of(
            "gather_pairs",
            order=lambda wildcards: project.pairs_order(),
            stamps=lambda wildcards: project.pairs_stamps(),
        ),
    shell:
        "{params.command:q}"
