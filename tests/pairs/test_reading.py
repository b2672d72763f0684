"""A pair gives the same metres however it was saved, or is skipped with its cause."""

import cv2
import h5py
import numpy as np
import pytest
import rasterio

from delemera.audit.pairs import audit_pairs, find_repeated_pairs
from delemera.audit.values import RangeAudit
from delemera.core.errors import DelemeraError
from delemera.geodata.pairs.records import pair_warnings
from delemera.inputs.sources import with_sidecars
from delemera.project.pairing import find_pairs
from tests.support.files import placed, town, write_tif
from tests.support.stages import settings

DSM = town(64)[:16, :20].round(2)
ERROR = np.random.default_rng(0).normal(0, 1, DSM.shape).round(2).astype("f4")


def save(pairs, name, values):
    path = pairs.folder / name
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".png":
        cv2.imwrite(str(path), values)
    else:
        write_tif(path, values, transform=False, crs=None)
    return name


def stack_of(pairs, name):
    with np.load(pairs.layout.loose_pairs()) as archive:
        return archive[name]


def test_every_format_gives_the_same_metres(pairs):
    def add(name, suffix, dsm, error, **cells):
        files = save(pairs, f"{name}.{suffix}", dsm), save(pairs, f"{name}_e.{suffix}", error)
        pairs.add(name, dsm=files[0], error_map=files[1], **cells)

    def centimetres(values):
        return np.abs(100 * values).round().astype("u2")

    add("plain", "npy", DSM, ERROR)
    add("torch", "npy", DSM[None].astype(">f8"), ERROR[None, None])
    add("keras", "npy", DSM[..., None], np.asfortranarray(ERROR[..., None]))
    add("tiff", "tif", DSM, ERROR)
    add("feet", "tif", DSM / 0.3048, ERROR, dsm_z_unit="ft", error_map_z_unit="m")
    add("png", "png", centimetres(DSM), centimetres(ERROR), dsm_z_unit="cm")
    np.savez(pairs.folder / "both.npz", dsm=DSM, error=ERROR)
    pairs.add("archive", dsm="both.npz", error_map="both.npz")
    both = save(pairs, "both.tif", np.stack([ERROR, DSM]))
    pairs.add("bands", dsm=both, error_map=both, dsm_band=2, error_map_band=1)
    for name, pair in pairs.gather().items():
        assert pair.is_loose, pair.reason
        dsm, error, water = stack_of(pairs, name)
        np.testing.assert_allclose(dsm, DSM, atol=1e-4)
        np.testing.assert_allclose(error, np.abs(ERROR) if name == "png" else ERROR, atol=1e-4)
        assert (pair.is_signed, bool(pair.warnings)) == (name != "png", name == "png")
        assert pair.statistics["mae"] == pytest.approx(np.abs(ERROR).mean(), abs=1e-4)
        assert not water.any()


def test_voids_masks_and_bands_keep_their_pixels(pairs):
    dsm, error, masks = DSM.copy(), ERROR.copy(), np.zeros((2, *DSM.shape), bool)
    dsm[0], dsm[1], error[2], error[3], error[4], error[5] = -9999, 0, 10_020, np.inf, -77, 0
    masks[0, 6], masks[1, 7] = True, True
    cost = np.stack([DSM, 2 * DSM, 3 * DSM], axis=2)
    files = {"dsm": dsm, "error_map": error, "exclude": masks[0], "water": masks[1]}
    files |= {"band_cost": cost, "left": np.stack([DSM + band for band in range(8)])}
    cells = {column: save(pairs, f"{column}.npy", values) for column, values in files.items()}
    pairs.add("a", **cells, error_map_nodata=-77)
    pair = pairs.gather()["a"]
    *layers, error, water = stack_of(pairs, "a")
    assert pair.layers == ("dsm", "left", "cost.1", "cost.2", "cost.3")
    assert np.flatnonzero(np.isnan(error).any(axis=1)).tolist() == [0, 1, 2, 3, 4, 6]
    assert np.array_equal(water > 0, masks[1])
    np.testing.assert_allclose(layers[1:], [DSM + 3.5, DSM, 2 * DSM, 3 * DSM], rtol=1e-6)
    assert any("8 bands of `left` are averaged" in warning for warning in pair.warnings)


def test_a_bad_pair_is_skipped_with_its_cause(pairs):
    colours = np.random.default_rng(0).integers(255, size=(*DSM.shape, 3), dtype="u1")
    bad = {
        "has 8 x 20 pixels, and its DSM has 16 x 20": save(pairs, "small.npy", ERROR[:8]),
        "colour picture": save(pairs, "plot.png", colours),
        "pickles are never loaded": save(pairs, "pickle.npy", np.array([{}])),
        "not that of one image": save(pairs, "all.npy", np.stack([ERROR] * 300)),
        "has 2 bands": save(pairs, "two.tif", np.stack([ERROR, DSM])),
        "no valid pixel": save(pairs, "void.npy", ERROR * np.nan),
        "no such file": "absent.npy",
        "is damaged": save(pairs, "cut.npy", ERROR),
    }
    (pairs.folder / "cut.npy").write_bytes((pairs.folder / "cut.npy").read_bytes()[:500])
    for cause, file in bad.items():
        pairs.add(cause, dsm=save(pairs, "dsm.npy", DSM), error_map=file)
    for cause, pair in pairs.gather().items():
        assert cause in pair.reason
        assert bad[cause] in pair.reason


def test_a_row_cannot_have_both_a_truth_and_an_error_map(pairs):
    pairs.add("a", dsm="a.tif", error_map="e.tif", truth="lidar.laz")
    with pytest.raises(DelemeraError, match="line 2: `error_map` takes the place of `truth`"):
        pairs.table()


def test_a_scenes_error_map_is_placed_by_its_georeferencing(pairs):
    dsm, error = town(80), np.arange(6400, dtype="f4").reshape(80, 80) / 1000
    write_tif(pairs.folder / "dsm.tif", dsm)
    write_tif(pairs.folder / "error.tif", error[4:, 10:], placed(east=5, north=-2))
    pairs.add("a", dsm="dsm.tif", error_map="error.tif")
    assert pairs.gather()["a"].on_ground
    error[:4], error[:, :10] = np.nan, np.nan
    with rasterio.open(pairs.layout.pairs().errors("a")) as raster:
        np.testing.assert_array_equal(raster.read(1), error)


def test_unsigned_errors_draw_a_warning_only_from_a_gradient(pairs):
    pairs.add("a", dsm=save(pairs, "a.npy", DSM), error_map=save(pairs, "e.npy", np.abs(ERROR)))
    found = list(pairs.gather().values())
    variants = settings(variants=["global", {"name": "slope", "target": "gradient"}]).variants
    assert not pair_warnings(found, variants[:1])
    assert "target of slope" in pair_warnings(found, variants)[0]


@pytest.mark.parametrize(
    ("error", "noise", "kinds"),
    [
        (ERROR, 1, set()),
        (0 * ERROR, 1, {"flat_target"}),
        (DSM - ERROR, 1, {"heights_as_errors"}),
        (ERROR, 0, {"duplicate_scene"}),
    ],
)
def test_the_audits_that_need_no_truth_still_run(pairs, error, noise, kinds):
    for number in range(3):
        own = noise * np.random.default_rng(number).normal(0, 0.2, DSM.shape)
        dsm = save(pairs, f"{number}.npy", DSM + number + own)
        pairs.add(number, dsm=dsm, error_map=save(pairs, "error.npy", error))
    gathered = list(pairs.gather().values())
    symptoms = [*audit_pairs(gathered, set(), RangeAudit())]
    symptoms += find_repeated_pairs(pairs.layout, gathered)
    assert {symptom.fault.kind for symptom in symptoms} == kinds


@pytest.mark.parametrize(
    ("dsm", "error"),
    [
        ("dsm/{}.tif", "error/{}.tif"),
        ("{}_dsm.npy", "{}_error_map.npy"),
        ("{}.png", "{}_err.png"),
        ("{}_dsm.tif", "{}_dsm_error.tif"),
        ("x/Inputs/dsm_{}.npy", "x/Labels/error_{}.npy"),
        ("dsm/left_bank_{}.tif", "error-maps/left_bank_{}.tif"),
    ],
)
def test_a_folders_files_are_paired_by_name(tmp_path, dsm, error):
    files = [dsm.format(1), dsm.format(2), error.format(1), error.format(2), dsm.format(3)]
    for file in (files := [tmp_path / name for name in files]):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    found = find_pairs(tmp_path)
    assert list(found.rows.values()) == [
        {"dsm": files[n], "error_map": files[n + 2]} for n in (0, 1)
    ]
    assert found.left_out == files[4:]


def test_a_sidecar_is_followed_among_a_thousand_files(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(1000)]
    for file in [*files, sidecar := tmp_path / "7.pgw"]:
        file.touch()
    assert with_sidecars(list(map(str, files)))[1000:] == [str(sidecar)]


def test_every_page_of_a_tiff_is_read(pairs):
    cv2.imwritemulti(str(pairs.folder / "cost.tif"), [ERROR, -ERROR])
    cv2.imwritemulti(str(pairs.folder / "all.tif"), [DSM + n for n in range(20)])
    error_map = save(pairs, "e.tif", ERROR)
    pairs.add("two", dsm=save(pairs, "d.tif", DSM), error_map=error_map, band_cost="cost.tif")
    pairs.add("all", dsm="all.tif", error_map=error_map)
    found = pairs.gather()
    assert found["two"].layers == ("dsm", "cost.1", "cost.2")
    assert "20 bands or pages" in found["all"].reason


def test_a_fourth_band_that_holds_data_is_a_channel(pairs):
    bands = np.random.default_rng(0).integers(0, 255, (4, *DSM.shape)).astype("u1")
    files = {"dsm": save(pairs, "d.tif", DSM), "error_map": save(pairs, "e.tif", ERROR)}
    pairs.add("a", **files, band_colour=save(pairs, "c.tif", bands))
    assert len(pairs.gather()["a"].layers) == 5
    np.testing.assert_array_equal(np.load(pairs.layout.loose_pairs())["a"][1:5], bands)


def test_a_chip_of_nothing_but_fill_is_skipped(pairs):
    fill = save(pairs, "d.npy", np.full(DSM.shape, -1, "f4"))
    pairs.add("a", dsm=fill, error_map=save(pairs, "e.npy", 0 * ERROR))
    assert "nothing but the value -1" in pairs.gather()["a"].reason


def test_arrays_in_hdf5_are_read(pairs):
    for name, arrays in {
        "d": {"x": DSM},
        "e": {"x": ERROR},
        "both": {"dsm": DSM, "error": ERROR},
    }.items():
        with h5py.File(pairs.folder / f"{name}.h5", "w") as file:
            file.update(arrays)
    pairs.add("each", dsm="d.h5", error_map="e.h5")
    pairs.add("both", dsm="both.h5", error_map="both.h5")
    assert [pair.reason for pair in pairs.gather().values()] == ["", ""]
    for stack in np.load(pairs.layout.loose_pairs()).values():
        np.testing.assert_array_equal(stack[:2], [DSM, ERROR])


@pytest.mark.parametrize(
    ("typed", "nodata"), [("-9.999", -9999), ("-32,768", -32768), ("-1.5", -1.5)]
)
def test_numbers_are_read_as_a_spreadsheet_writes_them(pairs, typed, nodata):
    pairs.add("a", dsm="d", error_map="e", dsm_nodata=typed, dsm_pixel_size="2.5E+00")
    scene = pairs.table().pairs["a"].scene
    assert (scene.dsm.nodata, scene.pixel_size) == (nodata, 2.5)
