import shutil

import pytest

from delemera.core import provenance


@pytest.fixture
def library(tmp_path, monkeypatch):
    copy = shutil.copytree(provenance.LIBRARY, tmp_path / "delemera")
    monkeypatch.setattr(provenance, "LIBRARY", copy)
    monkeypatch.setattr(provenance, "_read", provenance._read.__wrapped__)
    return copy


@pytest.mark.parametrize("name", ["layer.c", "vectors.h"])
def test_a_change_to_the_c_code_outdates_training_and_a_comment_does_not(library, name):
    def digests():
        modules = "delemera.training.trainer", "delemera.dataset.store"
        return [provenance.code_digest(module) for module in modules]

    source, before = library / "network" / name, digests()
    source.write_text("/* A remark\n * of two lines. */\n" + source.read_text())
    assert digests() == before
    source.write_text(source.read_text() + "int another;\n")
    training, store = digests()
    assert training != before[0] and store == before[1]
