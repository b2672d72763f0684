import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from delemera.config import reference
from delemera.config.loading import config_warnings, read_config_file
from delemera.config.settings import Settings
from delemera.core.errors import DelemeraError
from tests.support.files import REPO
from tests.support.stages import resolve_config


def test_the_demos_settings_do_not_leak_into_a_users_run():
    assert resolve_config({})["chips"]["size"] == 64
    config = resolve_config({"scenes": "a.csv", "chips": {"min_valid": 1}})
    assert (config["chips"]["size"], config["search"]["births"]) == (256, 24)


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
        ({"search": {"births": True}}, "`search.births`"),
        ({"search": {"genes": {"grwth": [4, 8]}}}, "did you mean `search.genes.growth`?"),
        ({"search": {"genes": {"growth": [4]}}}, "`search.genes.growth`"),
        ({"variants": []}, "`variants`"),
        ({"chips": 64}, "`chips`: 64 should be `key: value` pairs"),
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


def test_a_variants_numbers_may_be_text_too():
    (variant,) = resolve_config({"variants": [{"name": "a", "threshold": "5e-1"}]})["variants"]
    assert variant["threshold"] == 0.5


def test_what_the_command_line_gives_as_text():
    search = {"workers": "null", "births": "1e3", "inherit": "false", "genes": {"kernel": ["5"]}}
    found = resolve_config({"search": search, "chips": None})["search"]
    assert [found[key] for key in search] == [None, 1000, False, {"kernel": [5]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_may_have_a_byte_order_mark(tmp_path, encoding):
    (path := tmp_path / "config.yaml").write_text("results: été\n", encoding=encoding)
    assert read_config_file(path) == {"results": "été"}


def test_a_tilde_is_the_home_folder():
    assert resolve_config({"results": "~/out"})["results"] == str(Path.home() / "out")


@pytest.mark.parametrize(
    ("name", "meant"), [("CLAHE", "clahe"), ("centered", "centred"), ("clahe_dry", "clahe")]
)
def test_a_name_like_a_normalisation_keeps_its_meaning_and_warns(name, meant):
    given = {"variants": [{"name": name}]}
    assert resolve_config(given)["variants"][0]["normalize"] == "global"
    (warning,) = config_warnings(given)
    assert f"`normalize: {meant}`" in warning
    sure = [{"name": name, "normalize": "global"}, {"name": "class"}, {"name": meant}, "global"]
    assert config_warnings({"variants": sure}) == []


def test_a_section_that_is_given_twice_is_refused_if_a_key_would_be_lost(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("seed: 1\nchips: {size: 64}\nseed: 2\nchips: {buffer: 50}\n")
    with pytest.raises(DelemeraError, match="`chips` is given twice, so `size` on line 2 would"):
        read_config_file(path)
    path.write_text("chips: {size: 64}\nchips: {size: 32, buffer: }\n")
    assert read_config_file(path) == {"chips": {"size": 32, "buffer": None}}


def test_the_schema_and_the_reference_follow_the_settings():
    remedy = "run `python -m delemera.config.reference`"
    assert reference.SCHEMA.read_text() == reference.schema_text(), remedy
    assert (guide := reference.GUIDE.read_text()) == reference.guide_text(), remedy
    assert [key.name for key in fields(Settings) if f"| `{key.name}" not in guide] == []


def test_the_search_driver_imports_nothing_heavy():
    heavy = ["torch", "rasterio", "zarr"]
    program = f"import sys, delemera.search.driver; print(sys.modules.keys() & {heavy} or None)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "None"
