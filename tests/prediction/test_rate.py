"""`delemera rate`, against arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import delemera
from delemera.prediction.ranking import rating_of
from tests.support.calibration import bound_of
from tests.support.files import placed, read_tif, town, write_tif
from tests.support.tables import read_rows, row, write_rows


@pytest.fixture
def table(tmp_path):
    holed = np.where(np.arange(40) < 10, np.nan, town(40))
    rows = [
        row(tmp_path, "poor", town(40), 4),
        {"id": "lost", "dsm": "absent.tif", "band_cost": "poor_cost.tif"},
        row(tmp_path, "=good", holed, 1),
        row(tmp_path, "coarse", town(48), np.repeat([1, 3], 24), placed(2.0, east=900)),
    ]
    return write_rows(tmp_path / "table.csv", rows)


def test_dsms_on_any_grid_are_ranked_and_a_bad_row_stops_no_other(echo, table, command):
    folder = table.with_name("rated")
    status, said = command("rate", echo, table, "-o", folder, "--trust-code")
    assert status == 0 and "Rated 3 of 4" in said and "lost was skipped" in said
    rows = read_rows(folder / "ratings.csv")
    assert list(rows) == ["'=good", "coarse", "poor", "lost"]
    columns = ("rank", "expected_error", "share_within_1m", "valid_share")
    found = [[float(one[column]) for column in columns] for one in list(rows.values())[:3]]
    expected = [[1, 1.5, 0.9, 0.75], [2, 2.5, 0.8, 1], [3, 4.5, 0.6, 1]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert "pixel size is 2 x 2 m" in rows["coarse"]["warnings"]
    assert (rows["lost"]["rank"], rows["lost"]["status"]) == ("", "skipped")
    assert "absent.tif: no such file" in rows["lost"]["reason"]
    assert read_tif(folder / "coarse.tif")[1] == placed(2.0, east=900)

    table.with_name("poor.tif").write_text("spoilt")
    ratings = delemera.rate(delemera.load_model(echo, trust_code=True), table, folder)
    assert [(one.id, one.rank) for one in ratings][1:] == [
        ("coarse", 2),
        ("lost", None),
        ("poor", None),
    ]
    assert {file.name for file in folder.iterdir()} == {
        *(f"{name}.{suffix}" for name in ("=good", "coarse") for suffix in ("tif", "qml")),
        "ratings.csv",
        "report.html",
    }

    write_rows(table, [{"id": "coarse", "dsm": "coarse.tif"}])
    with pytest.raises(delemera.DelemeraError, match=r"No DSM .* could be rated:\n.*`band_cost`"):
        delemera.rate(echo, table, folder, trust_code=True)
    assert len(read_rows(folder / "ratings.csv")) == 4 and (folder / "coarse.tif").exists()


def test_no_file_of_the_users_is_replaced(echo, table):
    before = {file: file.read_bytes() for file in table.parent.iterdir()}
    with pytest.raises(delemera.DelemeraError, match="is also an input"):
        delemera.rate(echo, table, table.parent, trust_code=True)
    assert before == {file: file.read_bytes() for file in table.parent.iterdir()}
    (folder := table.with_name("mine")).mkdir()
    (folder / "ratings.csv").write_text("film,stars\n")
    with pytest.raises(delemera.DelemeraError, match="not an earlier rating"):
        delemera.rate(echo, table, folder, trust_code=True)


@pytest.mark.parametrize(("has_means", "slack"), [(True, 0.02), (False, 0.06)])
def test_the_expected_error_is_a_mean_and_not_a_median(echo, tmp_path, has_means, slack):
    """The second case is a model whose calibration holds only the bound."""
    rng = np.random.default_rng(0)
    medians = rng.uniform(0.2, 3, (400, 400)).astype(np.float32)
    errors = stats.lognorm(0.9, scale=medians)
    bound = bound_of(medians.ravel(), errors.rvs(random_state=rng).ravel())
    bound = bound if has_means else replace(bound, excesses=[], shares_within_1m=[])
    model = delemera.load_model(echo, trust_code=True)
    model = replace(model, description=replace(model.description, bound=bound))
    found = rating_of(model, "a", write_tif(tmp_path / "map.tif", medians))
    assert found.expected_error == pytest.approx(errors.mean().mean(), rel=slack)
    assert found.share_within_1m == pytest.approx(errors.cdf(1).mean(), abs=0.01)
