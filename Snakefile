# grid -> reproject -> align -> errors -> chips -> normalize -> search
# Each of these is a target, and so is `check`. With no target, everything is made.


include: "rules/common.smk"
include: "rules/check.smk"
include: "rules/demo.smk"
include: "rules/geodata.smk"
include: "rules/dataset.smk"
include: "rules/search.smk"


rule all:
    default_target: True
    input:
        rules.errors.input,
        rules.chips.input,
        rules.normalize.input,
        rules.search.input,


onsuccess:
    report_outcome()


onerror:
    report_outcome()
