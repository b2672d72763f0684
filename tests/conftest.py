import os
import shutil

import pytest
from hypothesis import settings

# Two test processes share two cores; more threads than that only spin.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# Hundreds of short processes would each compile the library again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")

_WORKFLOW_FOLDERS = ("workflow", "compatibility")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whole runs go first, so that one process does not finish with them alone."""
    for item in items:
        if item.path.parent.name in _WORKFLOW_FOLDERS:
            item.add_marker("workflow")
    items.sort(key=lambda item: item.path.parent.name not in _WORKFLOW_FOLDERS)


@pytest.fixture
def stages(tmp_path):
    from tests.support.stages import Stages

    return Stages(tmp_path)


@pytest.fixture(scope="session")
def small_project(tmp_path_factory):
    """Shared: copy it before changing anything in it."""
    from tests.support.stages import Stages

    return Stages(tmp_path_factory.mktemp("small")).small_project()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium, which .ci/run installs")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
