# grid -> reproject -> align -> errors -> chips -> normalize -> search -> diagnose -> figures, report
# Each of these is a target, and so are `check`, `audit`, `preflight` and `predict`.
# With no target, all of them are made. `accuracy` and `cross_validate` are made only on request.
# With no truth in the table, the targets are `rate` and `fuse`.


include: "rules/common.smk"
include: "rules/check.smk"
include: "rules/demo.smk"
include: "rules/pairs.smk"
include: "rules/geodata.smk"
include: "rules/dataset.smk"
include: "rules/search.smk"
include: "rules/preflight.smk"
include: "rules/diagnose.smk"
include: "rules/cross_validate.smk"
include: "rules/report.smk"
include: "rules/predict.smk"
include: "rules/ratings.smk"
include: "rules/accuracy.smk"


rule all:
    default_target: True
    input:
        (
            [
                *rules.errors.input,
                *rules.chips.input,
                *rules.normalize.input,
                *rules.diagnose.input,
                *rules.figures.input,
                *rules.report.input,
                *([] if config["diagnose"]["quick"] else rules.predict.input),
            ]
            if project.table.site_of
            else made_by("rate_dsms", "fuse_dsms")
        ),


onstart:
    prepare_run()


onsuccess:
    report_outcome()


onerror:
    report_outcome()
