import pytest
import yaml

from delemera.config.loading import merge, read_config_file, resolve_settings, restore_durations
from delemera.core.errors import DelemeraError


def write(path, typed):
    path.write_text(f"cluster:\n  walltime: {typed}\nsearch: {{timeout: {typed}}}\n")
    return path


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [
        ("120", 120),
        ("030", 30),
        ("2:00:00", 120),
        ("02:00:00", 120),
        ("'2:00:00'", 120),
        ("48:30:01", 2911),
        ("0:45:00", 45),
        ("1-12", 2160),
        ("1-00:30", 1470),
        ("2-00:00:00", 2880),
        ("2h", 120),
        ("1.1h", 66),
        ("1h30m", 90),
        ("90 min", 90),
        ("1d", 1440),
    ],
)
def test_a_duration_means_what_it_does_to_a_scheduler(typed, minutes, tmp_path):
    settings = resolve_settings(read_config_file(write(tmp_path / "a.yaml", typed)))
    assert settings.cluster.walltime == settings.search.timeout == minutes


@pytest.mark.parametrize(
    ("typed", "message"),
    [("2:00", "Write 2h00m or 2m00s"), ("30:00", "30h00m or 30m00s"), ("soon", "cluster.walltime")],
)
def test_what_is_ambiguous_is_refused(typed, message, tmp_path):
    with pytest.raises(DelemeraError, match=message):
        resolve_settings(read_config_file(write(tmp_path / "a.yaml", typed)))


@pytest.mark.parametrize(
    ("files", "override", "minutes"),
    [
        (["2:00:00", "7200"], {}, 7200),
        (["60", "2:00:00"], {}, 120),
        (["2:00:00"], {"walltime": "5"}, 5),
    ],
)
def test_the_last_word_counts_after_snakemake_has_merged(files, override, minutes, tmp_path):
    paths = [write(tmp_path / f"{index}.yaml", typed) for index, typed in enumerate(files)]
    config = merge(yaml.safe_load(paths[-1].read_text()), {"cluster": override})
    restore_durations(config, paths)
    assert resolve_settings(config).cluster.walltime == minutes
