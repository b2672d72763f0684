# What users take away. `report()` also puts an output into `snakemake --report`.


rule draw_figures:
    """Draw every figure from the stored results, with no training."""
    input:
        layout.verdict(),
        layout.trials(),
        layout.chips(),
        pairs=PAIRS,
    output:
        [
            report(
                str(layout.figure(figure.name, suffix)),
                category="Figures",
                labels={"figure": figure.title, "format": suffix},
            )
            for figure in FIGURES
            for suffix in SUFFIXES
        ],
        layout.captions(),
        [layout.table(name, suffix) for name in TABLES for suffix in TABLE_SUFFIXES],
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
        table={"ids": SCENES},
        clahe=config["clahe"],
    script:
        "../scripts/draw_figures.py"


rule checksum_inputs:
    """List every input file with its SHA-256."""
    input:
        layout.scene_table(),
    output:
        layout.checksums(),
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
        files=lambda wildcards: {"paths": project.training_files()},
    script:
        "../scripts/checksum_inputs.py"


rule write_report:
    """Put the verdict, its evidence and the figures on one self-contained page."""
    input:
        rules.draw_figures.output,
        layout.verdict(),
        layout.chip_table(),
        layout.checksums(),
        pairs=PAIRS,
    output:
        report(str(layout.report()), category="Verdict", labels={"page": "The report"}),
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
        table={"ids": SCENES, "without_truth": list(project.table.without_truth)},
    script:
        "../scripts/write_report.py"


rule figures:
    input:
        searches(),
        rules.draw_figures.output,


rule report:
    input:
        searches(),
        layout.report(),
