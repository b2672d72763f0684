# Set-up and helpers. The rules are in the other files.

import functools
import os
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")
SCRIPTS = Path(str(workflow.current_basedir)).parent / "scripts"
sys.path.insert(0, str(SCRIPTS))

from delemera.cluster.adapter import abandoned_job_warnings
from delemera.cluster.admission import further_jobs, site_of
from delemera.config.loading import (
    as_config,
    config_warnings,
    name_of_config,
    refuse_lost_keys,
    resolve_settings,
    restore_durations,
)
from delemera.core.errors import DelemeraError
from delemera.core.files import read_record
from delemera.core.job import JOB_FLAG, is_brief
from delemera.core.layout import record_of
from delemera.core.records import as_json
from delemera.core.stamps import BIRTHS_VERSION, CHAMPION_VERSION, VERSIONS
from delemera.core.warnings import warning_lines
from delemera.dataset.variant_code import VariantCode
from delemera.diagnosis.plan import Plan, trial_count
from delemera.search.fingerprint import Method
from delemera.search.folder import FINISHED, SUMMARY
from delemera.simulation.demo import lidar_tiles
from delemera.workflow.killed_runs import clear_stale_locks, plans_jobs, submit_to, take_over
from delemera.workflow.outcome import describe_outcome, reopen_short_searches
from delemera.workflow.project import Project, demo_folder
from delemera.workflow.reruns import (
    Flag,
    Recipes,
    forced_rules,
    keep_angle_brackets,
    keep_unstamped_answer,
    kept_for_jobs,
    lift_default_rate_limit,
    upgrade_warnings,
)
from delemera.workflow.stage_progress import BriefTerminal

STARTED = time.time()
keep_angle_brackets(workflow)
IS_DRY_RUN = workflow.output_settings.dryrun
SITE = site_of(workflow.resource_settings.overwrite_resource_scopes)
USES_CONDA = any(m.name == "CONDA" for m in workflow.deployment_settings.deployment_method)
# conda sees no GPU on a login node. This variable tells it of the compute nodes' driver.
FOR_CUDA = bool(os.environ.get("CONDA_OVERRIDE_CUDA"))
SEARCH_ENVIRONMENT = "../envs/search-cuda.yaml" if FOR_CUDA else "../envs/search.yaml"

try:
    refuse_lost_keys(workflow.configfiles)
    restore_durations(config, workflow.configfiles)
    settings = resolve_settings(config, name_of_config(workflow.configfiles))
    warnings = config_warnings(config)
    config.update(as_config(settings))
    project = Project(settings)
    CODE = {variant.name: VariantCode.of(variant).digest for variant in settings.variants}
    warnings += project.table.warnings
    DIAGNOSIS_RETRIES = further_jobs(SITE, settings.cluster, trial_count(settings))
    if workflow.is_main_process and SITE and plans_jobs(sys.argv[1:]):
        most_jobs = workflow.resource_settings.nodes or 1
        submit_to(SITE, settings, IS_DRY_RUN, most_jobs, USES_CONDA, logger.warning)
except DelemeraError as error:
    sys.exit(f"\nError: {error}\n")

layout = project.layout
RESULTS = layout.root
SCENES = list(project.table.scenes)
VARIANTS = list(project.variants)
TABLE_SUFFIXES = ("csv", "tex")
RECIPES = Recipes(layout, rules)
FLAG = Flag(layout, logger.info if IS_DRY_RUN else logger.debug)

IS_BRIEF = is_brief() and workflow.is_main_process and not IS_DRY_RUN
TERMINAL = BriefTerminal(logger, layout) if IS_BRIEF else None

if workflow.is_main_process:
    if not SITE:
        warnings += abandoned_job_warnings()
    ALIVE = clear_stale_locks(Path(".snakemake"))
    if not IS_DRY_RUN:
        warnings += take_over(RESULTS)
    warnings += upgrade_warnings(layout, list(project.table.sites))
    for line in warning_lines(warnings):
        logger.warning(line)


wildcard_constraints:
    scene="[^/]+",
    site="[^/]+",
    variant="[^/]+",


def log_of(name):
    return RESULTS / "logs" / f"{name}.log"


def benchmark_of(name):
    return RESULTS / "benchmarks" / f"{name}.tsv"


def stamp_of(first_result):
    """Each stage's last output."""
    return layout.stamp(layout.name_of(first_result))


def flag_for(rule, or_if=lambda: False):
    """The input that makes a stage's job run if its stamp is out of date, or `or_if()` is true."""

    def flag(wildcards):
        if not workflow.is_main_process:
            return []
        # Snakemake has these settings only once it plans.
        lift_default_rate_limit(workflow.scheduling_settings)
        is_forced = rule in forced_rules(workflow.dag_settings) or or_if()
        is_raised = FLAG.is_raised_for(RECIPES.of(rule, wildcards), is_forced)
        return str(FLAG.path) if is_raised else ancient(str(FLAG.path))

    return flag


@functools.cache
def config_for_jobs():
    return kept_for_jobs(config, IS_DRY_RUN)


def command_of(rule, script=None, stands_for=(), **params):
    """The command that runs a rule's script. A change to these `params` makes it run again.

    Snakemake does not track a function of `threads`, so only the stamp judges them. A rule
    that `stands_for` others does their work, and writes their stamps.
    """
    RECIPES.declare(rule, params)
    python = "python" if USES_CONDA else sys.executable

    def command(wildcards, threads):
        values = dict(wildcards.items())
        order = {
            "wildcards": values,
            "threads": threads,
            "log": str(getattr(rules, rule).log[0]).format(**values),
            "recipes": [
                asdict(RECIPES.of(stage, wildcards))
                for stage in stands_for or [rule]
                if stage in VERSIONS
            ],
        }
        files = config_for_jobs(), kept_for_jobs(order, IS_DRY_RUN)
        return [python, str(SCRIPTS / f"{script or rule}.py"), JOB_FLAG, *files]

    return command


def of_site(path_of):
    return lambda wildcards: path_of(project.table.scenes[wildcards.scene].site)


def searches():
    """The searches that the verdict rests on: none in quick mode."""
    variants = [] if config["diagnose"]["quick"] else VARIANTS
    return [layout.search(variant) / name for variant in variants for name in (SUMMARY, FINISHED)]


def lacks_a_table():
    """Whether the verdict has rows for a table that is missing.

    The comparisons and the findings are written only if they have rows, so no rule declares them.
    """
    try:
        verdict = read_record(layout.verdict())
    except DelemeraError:
        return False  # Whatever makes the verdict brings new tables too.
    names = [name for name in ("comparisons", "findings") if verdict.get(name)]
    return not all(layout.table(name, end).exists() for name in names for end in TABLE_SUFFIXES)


def lacks_accuracy_groups():
    """Whether a DSM has figures by group, and their table is missing. Sparse truth gives none."""
    if layout.accuracy("groups.csv").exists():
        return False
    records = (record_of(layout.registered(scene)) for scene in SCENES)
    with suppress(DelemeraError):  # Whatever makes a record brings a new table too.
        return any(read_record(record).get("groups") for record in records)
    return False


def context_of(variant):
    return [layout.context(kind) for kind in settings.variant(variant).explored_context]


def fold_recipe():
    """What makes the table out of date, beside the chips and the variants."""
    recipe = {"folds": config["cross_validation"], "confidence": config["diagnose"]["confidence"]}
    recipe["champion_factor"] = config["search"]["champion_factor"]
    if settings.searches_folds:
        methods = {name: as_json(Method.of(settings, name)) for name in VARIANTS}
        return recipe | {"births": config["search"]["births"], "searches": methods}
    trials = {name: as_json(Plan.of(settings).fold(name)) for name in VARIANTS}
    return recipe | {"training": config["training"], "trials": trials}


def stack_for(wildcards):
    reads_others = "others" in settings.variant(wildcards.variant).context
    return [layout.stack()] if reads_others else []


def made_by(*makers):
    """Ask for the ratings or the fusion. If both are to be made, one job reads the DSMs once."""

    def outputs(wildcards):
        targets = set(workflow.dag_settings.targets or ["all"])
        wants_both = "all" in targets or {"rate", "fuse"} <= targets
        if wants_both and targets <= {"all", "rate", "fuse"}:
            recipes = [RECIPES.of(rule, wildcards) for rule in ("rate_dsms", "fuse_dsms")]
            if all(FLAG.is_raised_for(recipe, False) for recipe in recipes):
                return rules.rate_and_fuse.output.both
        return [file for maker in makers for file in getattr(rules, maker).output]

    return outputs


def prepare_run():
    keep_unstamped_answer(layout)
    if TERMINAL:
        TERMINAL.start()


def report_outcome():
    if TERMINAL:
        TERMINAL.stop()
    lines = describe_outcome(project, RECIPES.up_to_date(), STARTED)
    reopen_short_searches(layout, VARIANTS)
    if lines:
        print("", *lines, sep="\n", file=sys.stderr)
