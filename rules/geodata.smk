# From LiDAR to error maps. A scene's jobs depend on that scene and its site alone.


rule grid_lidar:
    """Stream a site's point clouds into one LiDAR DSM. Raster truth passes through."""
    input:
        lambda wildcards: project.inputs("grid", wildcards.site),
        stamp_flag=flag_for("grid_lidar"),
    output:
        layout.truth("{site}"),
        record_of(layout.truth("{site}")),
        layout.water("{site}"),
        layout.cover("{site}"),
        stamp_of(layout.truth("{site}")),
    log:
        log_of("grid/{site}"),
    benchmark:
        benchmark_of("grid/{site}")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=2000,
        runtime=90,
    params:
        command=command_of(
            "grid_lidar",
            order=lambda wildcards: project.grid_order(wildcards.site),
            stamps=lambda wildcards: project.stamps("grid", wildcards.site),
        ),
    shell:
        "{params.command:q}"


rule reproject_truth:
    """Reproject the truth to WGS84 at the DSM's own resolution, by nearest neighbour."""
    input:
        of_site(layout.truth),
        of_site(lambda site: record_of(layout.truth(site))),
        lambda wildcards: project.inputs("reproject", wildcards.scene),
        stamp_flag=flag_for("reproject_truth"),
    output:
        layout.reprojected("{scene}"),
        record_of(layout.reprojected("{scene}")),
        layout.surface("{scene}"),
        layout.own_pixels("{scene}"),
        stamp_of(layout.reprojected("{scene}")),
    log:
        log_of("reproject/{scene}"),
    benchmark:
        benchmark_of("reproject/{scene}")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=2000,
        runtime=15,
    params:
        command=command_of(
            "reproject_truth",
            order=lambda wildcards: project.reproject_order(wildcards.scene),
            stamps=lambda wildcards: project.stamps("reproject", wildcards.scene),
        ),
    shell:
        "{params.command:q}"


rule align_truth:
    """Find dx, dy and dz, and move the truth onto the DSM."""
    input:
        rules.reproject_truth.output,
        of_site(layout.truth),
        of_site(layout.water),
        of_site(layout.cover),
        lambda wildcards: project.inputs("align", wildcards.scene),
        stamp_flag=flag_for("align_truth"),
    output:
        layout.aligned("{scene}"),
        record_of(layout.aligned("{scene}")),
        layout.aligned_water("{scene}"),
        stamp_of(layout.aligned("{scene}")),
    log:
        log_of("align/{scene}"),
    benchmark:
        benchmark_of("align/{scene}")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        command=command_of(
            "align_truth",
            order=lambda wildcards: project.align_order(wildcards.scene),
            stamps=lambda wildcards: project.stamps("align", wildcards.scene),
        ),
    shell:
        "{params.command:q}"


rule map_errors:
    """Subtract the aligned truth from the DSM."""
    input:
        rules.align_truth.output,
        layout.surface("{scene}"),
        stamp_flag=flag_for("map_errors"),
    output:
        layout.errors("{scene}"),
        record_of(layout.errors("{scene}")),
        stamp_of(layout.errors("{scene}")),
    log:
        log_of("errors/{scene}"),
    benchmark:
        benchmark_of("errors/{scene}")
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=2000,
        runtime=5,
    params:
        command=command_of("map_errors"),
    shell:
        "{params.command:q}"


rule tabulate_scenes:
    """List every scene's status and error statistics."""
    input:
        [record_of(layout.errors(scene)) for scene in SCENES],
        PAIRS,
        stamp_flag=flag_for("tabulate_scenes"),
    output:
        layout.scene_table(),
        stamp_of(layout.scene_table()),
    log:
        log_of("scenes"),
    benchmark:
        benchmark_of("scenes")
    localrule: True
    conda:
        "../envs/geodata.yaml"
    resources:
        mem_mb=500,
        runtime=5,
    params:
        command=command_of(
            "tabulate_scenes",
            table={"ids": SCENES},
            strict=config["strict"],
        ),
    shell:
        "{params.command:q}"


rule grid:
    input:
        [layout.truth(site) for site in project.table.sites],


rule reproject:
    input:
        [layout.reprojected(scene) for scene in SCENES],


rule align:
    input:
        [layout.aligned(scene) for scene in SCENES],


rule errors:
    input:
        [layout.errors(scene) for scene in SCENES],
        layout.scene_table(),
