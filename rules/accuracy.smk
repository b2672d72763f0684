# How good each DSM is against its truth. Nothing is trained.

WITHOUT_TRUTH = [*project.table.without_truth, *project.table.pairs]


rule assess_scene:
    """Measure one DSM's accuracy, and move it onto its truth."""
    input:
        layout.errors("{scene}"),
        layout.surface("{scene}"),
        layout.reprojected("{scene}"),
        layout.aligned("{scene}"),
        layout.aligned_water("{scene}"),
        layout.own_pixels("{scene}"),
        of_site(layout.truth),
        of_site(layout.water),
        of_site(layout.cover),
        stamp_flag=flag_for("assess_scene"),
    output:
        layout.registered("{scene}"),
        record_of(layout.registered("{scene}")),
        stamp_of(layout.registered("{scene}")),
    log:
        log_of("accuracy/{scene}"),
    benchmark:
        benchmark_of("accuracy/{scene}")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of(
            "assess_scene",
            files=lambda wildcards: project.ground_files(wildcards.scene),
            row=lambda wildcards: project.sparse_row(wildcards.scene),
            stamps=lambda wildcards: project.stamps("accuracy", wildcards.scene),
            strict=config["strict"],
        ),
    shell:
        "{params.command:q}"


rule write_accuracy:
    """Write the table and the page of every DSM's accuracy."""
    input:
        [layout.registered(scene) for scene in SCENES],
        [layout.errors(scene) for scene in SCENES],
        stamp_flag=flag_for("write_accuracy", or_if=lacks_accuracy_groups),
    output:
        layout.accuracy("csv"),
        layout.accuracy("html"),
        stamp_of(layout.accuracy("csv")),
    log:
        log_of("accuracy"),
    benchmark:
        benchmark_of("accuracy")
    conda:
        "../envs/report.yaml"
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of("write_accuracy", table={"ids": SCENES, "without_truth": WITHOUT_TRUTH}),
    shell:
        "{params.command:q}"


rule accuracy:
    input:
        rules.write_accuracy.output,
