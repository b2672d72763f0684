# A short trial of the search's allocation. It declares no output, so it runs whenever it is asked for.


rule preflight:
    """Train briefly on every worker, and say what the wall time will hold."""
    input:
        layout.normalization(VARIANTS[0]),
        layout.chips(),
    log:
        log_of("preflight"),
    conda:
        SEARCH_ENVIRONMENT
    threads: workflow.cores
    resources:
        mem_mb=4000,
        runtime=15,
    params:
        command=command_of("preflight", script="run_preflight"),
    shell:
        "{params.command:q}"
