# The generated town, used when the config names no `scenes`.


rule generate_lidar:
    """Survey the town, as LAZ tiles in Lambert-93."""
    input:
        stamp_flag=flag_for("generate_lidar"),
    output:
        lidar_tiles(demo_folder(settings)),
        stamp_of(lidar_tiles(demo_folder(settings))[0]),
    log:
        log_of("demo/lidar"),
    benchmark:
        benchmark_of("demo/lidar")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        command=command_of(
            "generate_lidar", town={key: config["demo"][key] for key in ("size", "seed")}
        ),
    shell:
        "{params.command:q}"


rule generate_stereo:
    """Render an image pair, match it, and misregister the DSM by a known amount."""
    input:
        stamp_flag=flag_for("generate_stereo"),
    output:
        dsm=demo_folder(settings) / "pair_{number}_dsm.tif",
        left=demo_folder(settings) / "pair_{number}_left.tif",
        right=demo_folder(settings) / "pair_{number}_right.tif",
        planted=demo_folder(settings) / "pair_{number}_planted.json",
        stamp=stamp_of(demo_folder(settings) / "pair_{number}_dsm.tif"),
    log:
        log_of("demo/pair_{number}"),
    benchmark:
        benchmark_of("demo/pair_{number}")
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=3000,
        runtime=10,
    params:
        command=command_of(
            "generate_stereo",
            town={key: config["demo"][key] for key in ("size", "seed")},
            fill_holes=config["demo"]["fill_holes"],
        ),
    shell:
        "{params.command:q}"
