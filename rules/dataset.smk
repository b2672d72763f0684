# From error maps to what the networks train on.


rule cut_chips:
    """Cut every scene into chips, and split them by ground."""
    input:
        layout.scene_table(),
        [layout.errors(scene) for scene in SCENES],
        [layout.surface(scene) for scene in SCENES],
        [layout.aligned_water(scene) for scene in SCENES],
        [layout.truth(site) for site in project.table.sites],
    output:
        directory(layout.chips()),
        layout.chip_table(),
        layout.chip_footprints(),
    log:
        log_of("chips"),
    benchmark:
        benchmark_of("chips")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=2000,
        runtime=10 + len(SCENES) // 15,
    params:
        table={"ids": SCENES},
        settings=config["chips"],
        seed=config["seed"],
    script:
        "../scripts/cut_chips.py"


rule fit_normalization:
    """Fit a variant's normalisation and baselines on the training split."""
    input:
        layout.chips(),
    output:
        layout.normalization("{variant}"),
    log:
        log_of("normalize/{variant}"),
    benchmark:
        benchmark_of("normalize/{variant}")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=2000,
        runtime=10 + len(SCENES) // 30,
    params:
        variant=lambda wildcards: as_json(settings.variant(wildcards.variant))
        | {"clahe": config["clahe"], "code": CODE[wildcards.variant]},
    script:
        "../scripts/fit_normalization.py"


rule chips:
    input:
        rules.cut_chips.output,


rule normalize:
    input:
        [layout.normalization(variant) for variant in VARIANTS],
