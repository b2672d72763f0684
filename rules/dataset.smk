# From error maps to what the networks train on.


rule cut_chips:
    """Cut every scene into chips, and split them by ground."""
    input:
        layout.scene_table(),
        [layout.errors(scene) for scene in SCENES],
        [layout.surface(scene) for scene in SCENES],
        [layout.aligned_water(scene) for scene in SCENES],
        [layout.truth(site) for site in project.table.sites],
        PAIRS,
        stamp_flag=flag_for("cut_chips"),
    output:
        directory(layout.chips()),
        layout.chip_table(),
        layout.chip_footprints(),
        layout.prediction_checks(),
        stamp_of(layout.chips()),
    log:
        log_of("chips"),
    benchmark:
        benchmark_of("chips")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=2000,
        runtime=10 + len(SCENES) // 15 + PAIR_MINUTES,
    params:
        command=command_of(
            "cut_chips",
            table={"ids": SCENES},
            settings=config["chips"],
            seed=config["seed"],
            hold_out=config["hold_out"],
        ),
    shell:
        "{params.command:q}"


rule derive_context:
    """Add to each chip what `local` or `others` needs from beyond it."""
    input:
        layout.chips(),
        [layout.errors(scene) for scene in SCENES],
        [layout.surface(scene) for scene in SCENES],
        [layout.aligned_water(scene) for scene in SCENES],
        PAIRS,
        stamp_flag=flag_for("derive_context"),
    output:
        directory(layout.context("{kind}")),
        stamp_of(layout.context("{kind}")),
    log:
        log_of("context/{kind}"),
    benchmark:
        benchmark_of("context/{kind}")
    wildcard_constraints:
        kind="local|others",
    conda:
        "../envs/dataset.yaml"
    threads: lambda wildcards: 8 if wildcards.kind == "others" else 1
    resources:
        mem_mb=4000,
        runtime=lambda wildcards: (
            10 + PAIR_MINUTES + len(SCENES) // (5 if wildcards.kind == "others" else 15)
        ),
    params:
        command=command_of(
            "derive_context", table={"ids": SCENES}, hints=project.registration_hints()
        ),
    shell:
        "{params.command:q}"


rule fit_normalization:
    """Fit a variant's normalisation and baselines on the training split."""
    input:
        layout.chips(),
        lambda wildcards: context_of(wildcards.variant),
        stamp_flag=flag_for("fit_normalization"),
    output:
        layout.normalization("{variant}"),
        stamp_of(layout.normalization("{variant}")),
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
        command=command_of(
            "fit_normalization",
            variant=lambda wildcards: as_json(settings.variant(wildcards.variant))
            | {"clahe": config["clahe"], "code": CODE[wildcards.variant]},
        ),
    shell:
        "{params.command:q}"


rule chips:
    input:
        rules.cut_chips.output,


rule normalize:
    input:
        [layout.normalization(variant) for variant in VARIANTS],
