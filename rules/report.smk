# What users take away. `report()` also puts an output into `snakemake --report`.


rule draw_figures:
    """Draw every figure from the stored results, with no training."""
    input:
        layout.verdict(),
        layout.trials(),
        layout.chips(),
        PAIRS,
        stamp_flag=flag_for("draw_figures", or_if=lacks_a_table),
    output:
        layout.captions(),
        report(
            directory(layout.drawn_figures()),
            patterns=["{figure}.{format}"],
            category="Figures",
            labels={"figure": "{figure}", "format": "{format}"},
        ),
        [layout.table(name, suffix) for name in ("skills", "verdicts") for suffix in TABLE_SUFFIXES],
        stamp_of(layout.captions()),
    log:
        log_of("figures"),
    benchmark:
        benchmark_of("figures")
    conda:
        "../envs/report.yaml"
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        command=command_of(
            "draw_figures",
            table={"ids": SCENES},
            clahe=config["clahe"],
        ),
    shell:
        "{params.command:q}"


rule checksum_inputs:
    """List every input file with its SHA-256."""
    input:
        layout.scene_table(),
        stamp_flag=flag_for("checksum_inputs"),
    output:
        layout.checksums(),
        stamp_of(layout.checksums()),
    log:
        log_of("checksums"),
    benchmark:
        benchmark_of("checksums")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=500,
        runtime=90,
    params:
        command=command_of(
            "checksum_inputs", files=lambda wildcards: {"paths": project.training_files()}
        ),
    shell:
        "{params.command:q}"


rule write_report:
    """Put the verdict, its evidence and the figures on one self-contained page."""
    input:
        rules.draw_figures.output,
        layout.verdict(),
        layout.chip_table(),
        layout.checksums(),
        PAIRS,
        stamp_flag=flag_for("write_report"),
    output:
        report(str(layout.report()), category="Verdict", labels={"page": "The report"}),
        stamp_of(layout.report()),
    log:
        log_of("report"),
    benchmark:
        benchmark_of("report")
    localrule: True
    conda:
        "../envs/report.yaml"
    resources:
        mem_mb=1000,
        runtime=10,
    params:
        command=command_of(
            "write_report",
            table={"ids": SCENES, "without_truth": list(project.table.without_truth)},
        ),
    shell:
        "{params.command:q}"


rule figures:
    input:
        searches(),
        rules.draw_figures.output,


rule report:
    input:
        searches(),
        layout.report(),
