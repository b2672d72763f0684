# The generated town, used when the config names no `scenes`.


rule generate_lidar:
    """Survey the town, as LAZ tiles in Lambert-93."""
    output:
        lidar_tiles(demo_folder(settings)),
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
        town={key: config["demo"][key] for key in ("size", "seed")},
    script:
        "../scripts/generate_lidar.py"


rule generate_stereo:
    """Render an image pair, match it, and misregister the DSM by a known amount."""
    output:
        dsm=demo_folder(settings) / "pair_{number}_dsm.tif",
        left=demo_folder(settings) / "pair_{number}_left.tif",
        right=demo_folder(settings) / "pair_{number}_right.tif",
        planted=demo_folder(settings) / "pair_{number}_planted.json",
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
        town={key: config["demo"][key] for key in ("size", "seed")},
        fill_holes=config["demo"]["fill_holes"],
    script:
        "../scripts/generate_stereo.py"
