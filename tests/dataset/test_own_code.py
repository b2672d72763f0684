"""The user's steps and networks: what they are given, what is kept, and how a fault is told."""

import numpy as np
import pytest
import torch

import delemera
from delemera.core.errors import DelemeraError
from delemera.core.records import load, save
from delemera.core.user_code import Code, CodeFiles
from delemera.dataset.fitted import FittedVariant
from delemera.dataset.normalize import fit
from delemera.dataset.preprocessing import Preprocessing
from delemera.dataset.steps import fit_steps
from delemera.dataset.store import ChipStore
from delemera.dataset.variant_code import VariantCode, code_folder
from delemera.inputs.scene_table import read_scene_table
from delemera.network.families import builder_of
from delemera.project.own_code import check_own_code
from tests.support.files import REPO, town, write_tif
from tests.support.stages import settings

STEPS = """
class Lower:
    def fit(self, chips):
        import numpy as np
        self.seen = sorted(chips[0])
        self.top = np.nanmax([chip["dsm"] for chip in chips])

    def __call__(self, bands):
        bands["dsm"] -= self.top
        return bands

def scale(bands, by):
    return {name: by * values for name, values in bands.items()}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_steps_run_in_order_on_copies_and_are_fitted_on_training_ground(folder, small_project):
    (folder / "steps.py").write_text(STEPS)
    steps = ["steps.py:Lower", {"use": "steps.py:scale", "with": {"by": 2}}]
    config = settings(variants=[{"name": "mine", "steps": steps, "normalize": "none"}])
    results, store = small_project.layout.root, ChipStore(small_project.layout.chips())
    code = VariantCode.of(config.variants[0], copy_into=results)
    save(folder / "fitted.json", fit(store, config.variants[0], config.clahe, code))
    (folder / "steps.py").write_text("raise SystemExit('only the copy runs')")
    fitted = load(FittedVariant, folder / "fitted.json")
    preprocessing = Preprocessing(fitted, code_folder(results, code.digest))
    chips = delemera.open_chips(results).load()
    top = np.nanmax(chips.dsm.values[chips.split.values == "train"])
    (chip,) = store.chips(store.indices("test")[:1])
    before = chip.heights.copy()
    np.testing.assert_allclose(preprocessing.normalized(chip)["dsm"], 2 * (before - top), atol=1e-4)
    np.testing.assert_array_equal(chip.heights, before)
    assert fitted.steps[0].state["seen"] == {"list": ["dsm"]}, "a step never sees the target"


def test_only_the_files_that_a_step_imports_change_its_digest(folder):
    def digest():
        files = CodeFiles()
        files.add("steps.py:one", {})
        return files.digest

    for name, text in {"steps": "import helper", "helper": "", "other": ""}.items():
        (folder / f"{name}.py").write_text(text)
    first = digest()
    (folder / "other.py").write_text("x = 1")
    assert digest() == first
    (folder / "helper.py").write_text("x = 1")
    assert digest() != first


def checked(folder, *variants):
    write_tif(folder / "a.tif", town(80))
    (folder / "scenes.csv").write_text("id,dsm,truth\na,a.tif,a.tif\n")
    config = settings(variants=list(variants), chips={"size": 32})
    check_own_code(config, read_scene_table(folder / "scenes.csv"), folder / "check.txt")
    return (folder / "check.txt").read_text()


@pytest.mark.parametrize(
    ("key", "body", "told"),
    [
        ("steps", "return given['cost']", r"line 3 .*KeyError: 'cost'"),
        ("steps", "return {'dsm': given['dsm'][1:]}", r"line 2 .*shape \(31, 32\) from \(32, 32\)"),
        ("steps", "return {'x': given['dsm']}", r"line 2 .*lost the band `dsm`"),
        ("steps", "return {'dsm': given['dsm'] * 1e38}", r"line 2 .*infinity in `dsm`"),
        ("steps", "given['dsm'] += 1", r"line 2 .*returned None"),
        ("steps", "return (", r"line 3 .*SyntaxError"),
        ("network", "return 1 / 0", r"line 3 .*ZeroDivisionError"),
        ("network", "return nn.Conv2d(given, 2, 1)", r"line 2 .*must make a tensor of shape"),
        ("network", "return nn.Conv2d(given, 1, 1).requires_grad_(False)", "line 2 .*no weight"),
        ("network", "return nn.Conv2d(1, 1, 1)", "line 2 .*to have 1 channels, but got 6"),
        (
            "steps",
            "return {'dsm': given['dsm'] + __import__('random').random()}",
            "line 2 .*random",
        ),
        ("steps", "open('scenes' + '.csv')", "line 3 .*in `with`"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_check_names_bad_code_by_file_and_line(folder, key, body, told):
    (folder / "mine.py").write_text(f"from torch import nn\ndef it(given):\n    {body}\n")
    variant = {"name": "mine", key: ["mine.py:it"] if key == "steps" else "mine.py:it"}
    with pytest.raises(DelemeraError, match=f"mine.py, {told}"):
        checked(folder, variant)


@pytest.mark.parametrize("example", ["steps", "unet"])
def test_the_examples_pass_check(tmp_path, monkeypatch, example):
    from delemera.config.loading import read_config_file

    monkeypatch.chdir(folder := REPO / "examples" / example)
    variants = read_config_file(folder / "config.yaml")["variants"]
    assert "your code runs on one chip" in checked(tmp_path, *variants)


MODULE = """
from torch import nn

class Net(nn.Conv2d):
    def __init__(self, channels, unit=1, only=None, noisy=False):
        super().__init__(channels, 1, 1)
        self.unit, self.only, self.noisy = unit, only, noisy

    def forward(self, chips):
        side = chips.shape[-1]
        assert side % self.unit == 0 and side == (self.only or side)
        return super().forward(nn.functional.dropout(chips, training=self.noisy))
"""


@pytest.mark.parametrize("needs", [{"unit": 14}, {"only": 224}, {"only": 32}])
def test_a_module_gets_the_side_that_it_needs(folder, needs):
    (folder / "nets.py").write_text(MODULE)
    network = builder_of(Code("nets.py:Net", "nets.py", needs), folder)({}, 2, 1)
    for side in (16, 70):
        chips = torch.randn(2, 2, side, side)
        expected = torch.nn.Conv2d.forward(network.module, chips)
        torch.testing.assert_close(network(chips), expected)


def test_check_refuses_a_network_that_is_random_in_evaluation(folder):
    (folder / "nets.py").write_text(MODULE)
    with pytest.raises(DelemeraError, match="random in evaluation"):
        checked(folder, {"name": "a", "network": {"use": "nets.py:Net", "with": {"noisy": True}}})


def test_a_steps_data_files_are_followed_and_carried(folder):
    (folder / "steps.py").write_text(
        "import numpy as np\n"
        "def add(bands, table):\n"
        "    return {'dsm': bands['dsm'] + np.load('own.npy') + np.load(table)}\n"
    )
    step = {"use": "steps.py:add", "with": {"table": str(folder / "given.npy")}}
    (variant,) = settings(variants=[{"name": "mine", "steps": [step]}]).variants
    np.save("own.npy", 1)
    np.save("given.npy", 10)
    code = VariantCode.of(variant, copy_into=folder / "results")
    digests = {code.digest}
    for name in ("own.npy", "given.npy"):
        np.save(name, 1000)
        digests.add(VariantCode.of(variant).digest)
    assert len(digests) == 3
    copy = code_folder(folder / "results", code.digest)
    _, (bands,) = fit_steps(code.steps, copy, [{"dsm": np.zeros((2, 2), "f4")}])
    assert (bands["dsm"] == 11).all()
