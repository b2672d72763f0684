"""Prediction with a user's bands and code, from the command and from a loaded model."""

import shutil

import numpy as np
import pytest
import torch

import delemera
from tests.support.files import read_tif, town, write_tif
from tests.support.tables import row, write_rows

PREDICTED = np.random.default_rng(0).uniform(0.1, 5, (40, 50))


@pytest.fixture
def files(tmp_path):
    write_rows(tmp_path / "t.csv", [row(tmp_path, "a", town(50)[:40], PREDICTED, truth="a.tif")])
    return tmp_path / "a.tif", tmp_path / "a_cost.tif", tmp_path / "out.tif"


def test_a_users_step_band_and_network_run_from_the_command_and_a_loaded_model(
    echo, files, command
):
    dsm, cost, output = files
    status, said = command(
        "predict", echo, dsm, "--band", f"cost={cost}", "-o", output, "--trust-code"
    )
    assert status == 0, said
    np.testing.assert_allclose(read_tif(output)[0], PREDICTED, rtol=1e-4)
    output.unlink()
    delemera.predict(delemera.load_model(echo, trust_code=True), dsm, output, bands={"cost": cost})
    np.testing.assert_allclose(read_tif(output)[0], PREDICTED, rtol=1e-4)


@pytest.mark.parametrize("name", ["predict", "rate", "fuse", "evaluate"])
def test_untrusted_code_is_named_and_not_run(echo, files, command, tmp_path, name):
    model, mark = shutil.copytree(echo, tmp_path / "model"), tmp_path / "ran"
    with (model / "code/mine.py").open("a") as code:
        code.write(f"open({str(mark)!r}, 'w').close()\n")
    given = files[0] if name == "predict" else tmp_path / "t.csv"
    status, said = command(name, model, given, "-o", files[2])
    assert status == 1 and str(model / "code/mine.py") in said and "--trust-code" in said
    assert not mark.exists() and not files[2].exists()
    delemera.load_model(model, trust_code=True)
    assert mark.exists()


def test_each_caller_hears_its_own_name_for_an_input(echo, files, command, tmp_path):
    dsm, cost, output = files
    predict = ["predict", echo, "--trust-code", "-o", output]
    assert "Give `--band cost=FILE`, or" in command(*predict, dsm)[1]
    with pytest.raises(delemera.DelemeraError, match=r'Give `bands\["cost"\]`, or'):
        delemera.predict(echo, dsm, output, trust_code=True)
    # A file's own name is never reworded.
    lost = write_tif(tmp_path / "`left` in the scene table.tif", town(40), crs=None)
    said = command(*predict, lost, "--band", f"cost={cost}")[1]
    assert str(lost) in said and "Set `--dsm-crs` to its CRS" in said
    table = write_rows(tmp_path / "t.csv", [{"id": "a", "dsm": lost, "band_cost": cost}])
    said = command("rate", echo, table, "--trust-code", "-o", tmp_path / "rated")[1]
    assert "Set `dsm_crs` in the scene table to its CRS" in said


def test_a_band_with_other_channels_and_an_absent_device_are_refused(echo, files):
    dsm, cost, output = files
    options = {"bands": {"cost": cost}, "trust_code": True}
    with pytest.raises(delemera.DelemeraError, match=r"no device 'cuda:99' here\. Use cpu"):
        delemera.predict(echo, dsm, output, device="cuda:99", **options)
    write_tif(cost, np.ones((2, 40, 50), np.float32))
    with pytest.raises(delemera.DelemeraError, match=r"gives cost\.1 and cost\.2, and the model"):
        delemera.predict(echo, dsm, output, **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_is_used_and_a_loaded_model_stays_where_it_was(echo, files):
    dsm, cost, output = files
    model, devices = delemera.load_model(echo, trust_code=True), set()
    model.network.register_forward_hook(lambda _, __, said: devices.add(said.device.type))
    delemera.predict(model, dsm, output, bands={"cost": cost})
    assert devices == {"cuda"} and next(model.network.parameters()).is_cpu
    np.testing.assert_allclose(read_tif(output)[0], PREDICTED, rtol=1e-4)
