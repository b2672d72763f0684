import shutil

import pytest

from tests.support.audited import TRUTH, Site
from tests.support.files import write_tif


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("clean"))
    site.grid(write_tif(site.folder / "truth.tif", TRUTH))
    for scene in "abc":
        site.add(scene)
    return site


@pytest.fixture
def site(clean, tmp_path):
    return Site(shutil.copytree(clean.folder, tmp_path / "site"))
