import pytest

from delemera.config.settings import Settings
from delemera.core import limits
from delemera.core.errors import DelemeraError
from delemera.core.files import write_table
from delemera.inputs.scene_table import read_scene_table
from delemera.workflow.project import load_table

CLEAN = "id,dsm,truth\n007,été [1].tif,lidar.laz\n1e5,it's b.tif,lidar.laz\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scenes.csv").write_bytes(text.encode(encoding))
    return read_scene_table(tmp_path / "scenes.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").replace(",", ";"), "cp1252"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN, "utf-16-be"),
        (CLEAN.replace("id,dsm,truth", " ID , Dsm,TRUTH "), "utf-8"),
        ("My scenes,,\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"), "utf-8"),
        (CLEAN.replace("\n", ",notes\n"), "utf-8"),
    ],
)
def test_a_spreadsheets_table_reads_like_a_clean_one(tmp_path, text, encoding):
    table = read(tmp_path, text, encoding)
    assert table == read(tmp_path, CLEAN)
    assert list(table.scenes) == ["007", "1e5"]
    assert table.scenes["007"].dsm.path == str(tmp_path / "été [1].tif")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["€0", "ÀÉÎõüþ§¶", "a__##$$%%é"])
def test_names_that_look_like_no_language_are_read_right(tmp_path, name, encoding):
    table = read(tmp_path, f"id,dsm\n{name},Gelände.tif", encoding)
    assert table.without_truth[name].dsm.path == str(tmp_path / "Gelände.tif")


def test_rows_with_one_truth_are_one_site_and_share_its_overrides(tmp_path):
    rows = "a,a.tif,x/l.laz,\nb,b.tif,./x/l.laz,EPSG:2154\nc,c.tif,y/l.laz,\n"
    table = read(tmp_path, "id,dsm,truth,truth_crs\n" + rows)
    a, b, c = (scene.site for scene in table.scenes.values())
    assert a == b == "l" != c
    assert (table.sites[a].crs, table.sites[c].crs) == ("EPSG:2154", None)


def test_every_problem_is_named_at_once(tmp_path):
    rows = "a,a.tif,\nA,b.tif,\n../up,c.tif,\nd,,\ne,e.tif,none\n"
    with pytest.raises(DelemeraError) as raised:
        read(tmp_path, "id,dsm,dsm_nodata\n" + rows)
    for part in ("`A` is already on line 2", "'../up'", "line 5: `dsm`", "line 6: `dsm_nodata`"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("id,dsm\n", "lists no scene"),
        ("PK\x03\x04", "Save the sheet as CSV"),
        ("id,dsm,align_dx\na,b,2\n", "`align_dx` needs `align_dy`"),
        ("id,dsm,DSM\na,b,c\n", "two columns named `dsm`"),
        ("id,dsm\na,b,c.tif\n", "line 2 has more cells"),
        ("id,dsm,truth,site\na,a,x,s\nb,b,y,s\n", "site `s` has two truths"),
        ("id,dsm,truth,truth_z_unit\na,a,x,m\nb,b,x,ft\n", "truth_z_unit is ft, but m"),
        pytest.param("id,dsm\n" + "a,b\n" * (limits.TABLE_ROWS + 1), "limit of 100,000", id="rows"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(DelemeraError, match=message):
        read(tmp_path, text)


def test_words_for_an_empty_cell_are_empty_but_an_id_stays(tmp_path):
    header = "id,dsm,truth,left,site,dsm_crs,align_dx,align_dy,truth_nodata\n"
    table = read(tmp_path, header + "NA,a.tif,l.laz,NA,#N/A,NULL,nan,NaN,NA\n")
    assert table == read(tmp_path, header + "NA,a.tif,l.laz,,,,,,\n")
    assert list(table.scenes) == ["NA"]
    kept = read(tmp_path, "id,dsm,dsm_nodata\na,a.tif,nan\n").without_truth["a"]
    assert str(kept.dsm.nodata) == "nan"


def test_numbers_as_other_locales_write_them(tmp_path):
    minus = "\N{MINUS SIGN}"
    row = f"a;a.tif;{minus}32\xa0768;{minus}2,5;\uff13\n"
    scene = read(tmp_path, "id;dsm;dsm_nodata;align_dx;align_dy\n" + row).without_truth["a"]
    assert (scene.dsm.nodata, scene.known_shift) == (-32768, (-2.5, 3))


def test_a_misspelt_column_is_pointed_out(tmp_path):
    table = read(tmp_path, "id,dsm,dsm_z_units\na,a.tif,ft\n")
    assert "Did you mean `dsm_z_unit`?" in table.warnings[0]


def test_written_tables_hold_no_formula(tmp_path):
    write_table(tmp_path / "a.csv", ["id", "dz"], [{"id": "=1+1", "dz": -2.5}])
    assert (tmp_path / "a.csv").read_text() == "id,dz\n'=1+1,-2.5\n"


def test_rows_without_truth_belong_to_no_site_and_a_misspelt_truth_is_refused(tmp_path):
    table = read(tmp_path, "id,dsm,truth,site\na,a.tif,l.laz,s\nb,b.tif,,\nc,c.tif,,s\n")
    assert [list(part) for part in (table.scenes, table.sites)] == [["a"], ["s"]]
    assert list(table.without_truth) == ["b", "c"]
    assert "`c` names site `s` but no `truth`" in table.warnings[0]
    read(tmp_path, "id,dsm,truht\na,a.tif,l.laz\n")
    with pytest.raises(DelemeraError, match=r"(?s)nothing to train on.*Did you mean `truth`"):
        load_table(Settings(scenes=str(tmp_path / "scenes.csv")))


@pytest.mark.parametrize("cell", ["32610.0", '"32610,00"'])
def test_an_epsg_code_that_was_saved_as_a_decimal_is_that_code(tmp_path, cell):
    table = read(tmp_path, f"id,dsm,dsm_crs\na,a.tif,{cell}\nb,b.tif,\n")
    assert table.without_truth["a"].dsm.crs == "32610"
