import logging
from dataclasses import replace

import pytest

from delemera.cli.main import main
from delemera.core.records import load
from delemera.core.user_code import Code
from delemera.dataset.bands import Moments
from delemera.dataset.fitted import FittedStep, FittedVariant
from delemera.model.calibration import Bound
from delemera.model.folder import Description, save_model
from delemera.network.families import builder_of

CODE = """
import torch

def halve(bands):
    return bands | {"cost": bands["cost"] / 2}

class Echo(torch.nn.Module):
    def forward(self, chips):
        return chips[:, 1:2].clamp(min=1e-6).sqrt().expm1().log()

def build(channels):
    return Echo()
"""


@pytest.fixture(scope="session")
def echo(small_project, tmp_path_factory):
    """A model of a user's step and network that predicts half of `band_cost`, exactly.

    Its bound is 1 m above that, its mean 0.5 m above, and its share within 1 m is 1 - band 1 / 10.
    """
    folder = tmp_path_factory.mktemp("echo")
    (folder / "mine.py").write_text(CODE)
    fitted = load(FittedVariant, small_project.layout.normalization("global"))
    moments = {"dsm": Moments(20, 5, (-100, 200)), "cost": Moments(0, 1, (0, 100))}
    fitted = replace(
        fitted,
        inputs=["dsm", "cost"],
        channels=["dsm", "cost", "valid"],
        derived_inputs=False,
        roughness=None,
        moments=moments | {"cost": Moments(0, 100, (0, 100))},
        stepped=moments,
        largest_target=100.0,
        steps=[FittedStep(Code("mine.py:halve", "mine.py"))],
        network=Code("mine.py:build", "mine.py"),
    )
    bound = Bound(0.9, [0, 10], [1, 1], 1000, 0.9, [0.5, 0.5], [1, 0])
    network = builder_of(fitted.network, folder)({}, 3, 1)
    model = tmp_path_factory.mktemp("saved") / "model"
    save_model(model, Description({"loss": "l1"}, fitted, bound), network, folder)
    return model


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `delemera` in this process, and returns its exit status and all that it printed."""
    logger = logging.getLogger("delemera")

    def run(*words):
        monkeypatch.setattr("sys.argv", ["delemera", *map(str, words)])
        before, status = (logger.level, logger.propagate, logger.handlers.copy()), 0
        try:
            main()
        except SystemExit as end:
            status = end.code
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        return status, "".join(capsys.readouterr())

    return run
