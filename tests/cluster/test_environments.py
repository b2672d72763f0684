"""The conda environments, read against the code that runs in them. Building them takes too long."""

import re
import sys

import grimp
import pytest
import yaml

from tests.support.files import REPO

# The conda package that brings each module, where their names differ.
PACKAGES = {
    "PIL": "matplotlib-base",
    "annotated_types": "annotated-types",
    "charset_normalizer": "charset-normalizer",
    "cv2": "py-opencv",
    "dask": "distributed",
    "lazrs": "lazrs-python",
    "markupsafe": "jinja2",
    "matplotlib": "matplotlib-base",
    "mpl_toolkits": "matplotlib-base",
    "pydantic_core": "pydantic",
    "torch": "pytorch",
    "yaml": "pyyaml",
}
# Imports inside functions that no job calls, or only one that has the package anyway.
LAZY = [
    ("delemera.dataset.derived", "cv2"),
    ("delemera.dataset.ground", "cv2"),
    ("delemera.dataset.store", "xarray"),
    ("delemera.inputs.sources", "rasterio"),
    ("delemera.targets.estimate", "torch"),
    ("delemera.targets.kinds", "torch"),
    ("delemera.targets.mixture", "torch"),
]
SCRIPTS = {"preflight": "run_preflight", "rate_dsms": "rate_and_fuse", "fuse_dsms": "rate_and_fuse"}
# A driver names these as text, and its workers import them.
ON_WORKERS = [
    "delemera.diagnosis.tasks",
    "delemera.cluster.devices",
    "delemera.search.preflight_tasks",
    "delemera.training.champion",
]


def requirements(environment):
    lines = yaml.safe_load((REPO / f"envs/{environment}.yaml").read_text())["dependencies"]
    return {re.match(r"[\w-]+", line)[0]: line for line in lines}


def rules_with_environments():
    for path in sorted((REPO / "rules").glob("*.smk")):
        for rule in re.split(r"^rule ", path.read_text(), flags=re.M)[1:]:
            if found := re.search(r'conda:\s+(?:"../envs/(\w+).yaml"|SEARCH_ENVIRONMENT)', rule):
                yield rule.partition(":")[0], found[1] or "search"


@pytest.fixture(scope="module")
def graph():
    found = grimp.build_graph(
        "delemera",
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    for importer, imported in LAZY:
        found.remove_import(importer=importer, imported=imported)
    return found


@pytest.mark.parametrize(("rule", "environment"), list(rules_with_environments()))
def test_a_rules_environment_has_what_it_imports(graph, rule, environment):
    script = REPO / "scripts" / f"{SCRIPTS.get(rule, rule)}.py"
    ours = re.findall(r"^ *from (delemera\S*) import", script.read_text(), re.M)
    if environment == "search":
        ours += ON_WORKERS
    imported = set().union(*map(graph.find_upstream_modules, ours))
    theirs = {name for name in imported if not name.startswith("delemera")}
    needed = {PACKAGES.get(name, name) for name in theirs - sys.stdlib_module_names}
    missing = sorted(needed - requirements(environment).keys())
    assert not missing, f"envs/{environment}.yaml lacks {missing}"


def test_the_two_search_environments_differ_only_in_torch():
    plain, for_cuda = requirements("search"), requirements("search-cuda")
    assert "cuda" in for_cuda.pop("pytorch") and "cuda" not in plain.pop("pytorch")
    assert plain == for_cuda
