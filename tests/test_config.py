import re
import subprocess
import sys

import pytest

from delemera.config.loading import read_config_file, resolve_config
from delemera.config.schema import defaults, load_schema
from delemera.core.errors import DelemeraError
from delemera.core.provenance import modules_used_by
from tests.support.files import REPO


def test_the_demos_settings_do_not_leak_into_a_users_run():
    assert resolve_config({})["chips"]["size"] == 64
    config = resolve_config({"scenes": "a.csv", "chips": {"min_valid": 1}})
    assert (config["chips"]["size"], config["search"]["births"]) == (256, 60)


def test_variants_are_completed():
    given = ["clahe", {"name": "repaired", "mask_water": True, "target": "gradient"}]
    clahe, repaired = resolve_config({"variants": given})["variants"]
    assert (clahe["normalize"], clahe["target"], clahe["mask_water"]) == (
        "clahe",
        "absolute",
        False,
    )
    assert (repaired["normalize"], repaired["target"]) == ("global", "gradient")


def test_resolving_twice_changes_nothing():
    config = resolve_config(read_config_file(REPO / "config/paper.yaml"))
    assert resolve_config(config) == config


def test_numbers_that_yaml_leaves_as_text():
    given = {"search": {"births": "12", "genes": {"learning_rate": ["1e-3", 1]}}}
    search = resolve_config(given)["search"]
    assert (search["births"], search["genes"]["learning_rate"]) == (12, [0.001, 1.0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"serach": {}}, "unknown key `serach`; did you mean `search`?"),
        ({"chips": {"min_vald": 1}}, "did you mean `chips.min_valid`?"),
        ({"variants": [{"name": "a", "normalise": "clahe"}]}, "`variants.0.normalize`?"),
        ({"variants": ["centered"]}, "'centred'"),
        ({"variants": [{"name": "../a"}]}, "letters, digits"),
        ({"variants": ["clahe", {"name": "clahe"}]}, "two variants"),
        ({"chips": {"split": {"test": 0.5}}}, "add up to 1.3"),
        ({"search": {"births": 0}}, "`search.births`"),
        ({"align": {"max_shift": float("nan")}}, "`align.max_shift`"),
        ({"search": {"genes": {"growth": [9, 4]}}}, "[lowest, highest]"),
        ({"cluster": {"project": "A1\n"}}, "`cluster.project`"),
        ({"cluster": {"queue": "a; b"}}, "`cluster.queue`"),
    ],
)
def test_a_bad_setting_is_refused_by_name(given, message):
    with pytest.raises(DelemeraError, match=re.escape(message)):
        resolve_config(given)


def test_every_key_is_documented():
    def keys(section, prefix=""):
        for key, value in section.items():
            if isinstance(value, dict) and value and not prefix:
                yield from keys(value, f"{key}.")
            else:
                yield prefix + key

    guide = (REPO / "config/README.md").read_text()
    assert [key for key in keys(defaults(load_schema("config"))) if f"`{key}`" not in guide] == []


@pytest.mark.parametrize(
    ("script", "heavy"),
    [("align_truth", ["torch", "dask", "xarray"]), ("run_search", ["torch", "rasterio", "zarr"])],
)
def test_entries_import_nothing_heavy_that_they_do_not_need(script, heavy):
    modules = ", ".join(sorted(modules_used_by(script) - {script}))
    program = f"import sys, {modules}; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
