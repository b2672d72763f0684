# `check` stands beside the chain. As an input it would rerun every scene when one is added.


rule check_inputs:
    """Print what each input is understood to be, and list every problem."""
    input:
        project.demo_files(),
        stamp_flag=flag_for("check_inputs"),
    output:
        RESULTS / "check.txt",
        stamp_of(RESULTS / "check.txt"),
    log:
        log_of("check"),
    benchmark:
        benchmark_of("check")
    localrule: True
    conda:
        "../envs/dataset.yaml"
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        command=command_of(
            "check_inputs",
            asked_at=STARTED,
            cores=workflow.resource_settings.cores or 1,
        ),
    shell:
        "{params.command:q}"


rule check_code:
    """Try the user's steps and networks on one chip."""
    input:
        project.demo_files(),
        stamp_flag=flag_for("check_code"),
    output:
        RESULTS / "check_code.txt",
        stamp_of(RESULTS / "check_code.txt"),
    log:
        log_of("check_code"),
    benchmark:
        benchmark_of("check_code")
    localrule: True
    conda:
        "../envs/predict.yaml"
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        command=command_of("check_code", asked_at=STARTED),
    shell:
        "{params.command:q}"


rule check:
    input:
        rules.check_inputs.output,
        rules.check_code.output if any(v.has_code() for v in settings.variants) else [],
