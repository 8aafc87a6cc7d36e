from functools import cache

import pytest

from phevec.errors import InputError
from phevec.etl.phecodes.maps import load_categories, load_map
from phevec.etl.phecodes.settings import PhecodeSettings


@cache
def loaded(name, definitions=None, **settings):
    return load_map(PhecodeSettings.parse({"map": name, "definitions": definitions, **settings}))


def links(found, vocabulary, code=None):
    rows = found.links.to_pandas().query("vocabulary_id == @vocabulary" + (" and code == @code" if code else ""))
    return dict(zip(rows.phecode, rows.direct, strict=True)) if code else set(zip(rows.code, rows.phecode, strict=True))


def about(found, phecode):
    return next(row for row in found.phecodes.to_pylist() if row["phecode"] == phecode)


def test_version_1_2_rolls_up_and_has_exclusions_and_sexes():
    found = loaded(1.2)
    assert (found.name, found.phecodes.num_rows, found.vocabularies) == ("1.2", 1866, ["ICD10", "ICD10CM", "ICD9CM"])
    assert links(found, "ICD9CM", "250.41") == {"250.12": True, "250.1": False, "250": False}
    assert about(found, "250.12")["family"] == "250"
    assert "250.2" in about(found, "250.12")["exclusions"]
    assert about(found, "185")["sex"] == "male"


def test_version_x_has_no_exclusions_and_who_has_its_own_map():
    x, who = loaded("x"), loaded("X-WHO")
    assert x.phecodes.num_rows == 3612
    assert links(x, "ICD10CM", "E11.21") == {"EM_202": False, "EM_202.2": True}
    assert (about(x, "EM_202.2")["family"], about(x, "EM_202.2")["exclusions"]) == ("EM_202", [])
    assert who.vocabularies == ["ICD10"]
    assert len({x.hash, who.hash, loaded(1.2).hash}) == 3


def test_the_official_files_of_1_2_agree_with_the_shipped_map(public_data):
    files = public_data / "phecode_files"
    names = ("phecode_icd9_rolled.csv", "phecode_map_v1_2_icd10_beta.csv")
    found = loaded(tuple(str(files / name) for name in names), str(files / "phecode_definitions1.2.csv"))
    named = loaded(1.2, published_only=True)
    for vocabulary in ("ICD9CM", "ICD10"):
        assert links(found, vocabulary) == links(named, vocabulary)
    for official, own in zip(found.phecodes.to_pylist(), named.phecodes.to_pylist(), strict=True):
        assert (official["phecode"], official["sex"]) == (own["phecode"], own["sex"])
        assert {"563", "650"} & {own["phecode"], *own["exclusions"]} == {"563", "650"} & {
            own["phecode"],
            *official["exclusions"],
        }
    assert "008" in links(found, "ICD10", "A00.0")
    assert {"008.5", "008.6"} < set(about(found, "008")["exclusions"])
    assert about(found, "185")["sex"] == "male"


def test_the_official_files_of_x_agree_with_the_shipped_map(public_data):
    files = public_data / "phecode_files"
    found = loaded(str(files / "phecodeX_unrolled_ICD_WHO.csv"), str(files / "phecodeX_info.csv"))
    official, shipped = links(found, "ICD10"), links(loaded("X-WHO"), "ICD10")
    assert len(official & shipped) / len(official | shipped) > 0.99
    names = " ".join(found.phecodes["name"].to_pylist())
    assert not names.isascii()
    assert "\ufffd" not in names


@pytest.fixture
def categories(tmp_path):
    def of(text, icd10="ICD10CM"):
        (tmp_path / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        found = load_categories(PhecodeSettings.parse({"categories": "list.csv"}, base=tmp_path), icd10)
        return [tuple(row.values()) for row in found.to_pylist()]

    return of


@pytest.mark.parametrize(
    "text",
    [
        "vocabulary_id,code,category\nICD10CM,E11.9,Diabetes\nICD9CM,008.45,Infection\n",
        "\ufeffOur list\r\n\r\nCategory;Code;Vocabulary\r\nDiabetes;e119 ;icd-10-cm\r\n;;\r\nInfection;00845;9\r\n",
        "code\tcategory\nE11.9\tDiabetes\nE119\tDiabetes\n008.45\tInfection",
        "code,category\nICD10:E119,Diabetes\nICD9CM:00845,Infection\n",
    ],
)
def test_a_category_list_reads_the_same_however_it_was_saved(categories, text):
    assert categories(text) == [("ICD10CM", "E11.9", "Diabetes"), ("ICD9CM", "008.45", "Infection")]


def test_unnamed_icd10_in_a_list_is_the_sites(categories):
    assert categories("icd10,category\nE11.9,Diabetes\n")[0][0] == "ICD10CM"
    assert categories("code,category\nE11.9,Diabetes\n", "ICD10")[0][0] == "ICD10"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,category\nE850,Poisoning\n", "Line 2 .* could be ICD-9 or ICD-10"),
        ("vocabulary_id,code,category\nICD9CM,8.45,Infection\n", "Line 2 .* spreadsheet"),
        ("code,category\nI10,Heart\nE11.9,\n", "Line 3 .* has no category"),
        ("code,category\nE11.9,Diabetes, type 2\n", "Line 2 .* more cells"),
        ('code,category\nE11.9,"Diabetes\nI10,Heart\n', "not closed"),
        ("code,category\nM35.0,Sjögren\n".encode("latin-1"), "not UTF-8"),
        ("code,group\nE11.9,Diabetes\n", "no column category"),
        ("code,category\n", "lists no codes"),
    ],
)
def test_a_faulty_list_is_refused_with_its_line(categories, text, message):
    with pytest.raises(InputError, match=message):
        categories(text)


def test_a_list_can_stand_in_for_the_phecodes(tmp_path):
    (tmp_path / "own.csv").write_text("code,category\nE11.9,Diabetes 2.0\n")
    found = loaded(str(tmp_path / "own.csv"))
    assert links(found, "ICD10CM", "E11.9") == {"Diabetes 2.0": True}
    assert about(found, "Diabetes 2.0")["family"] == "Diabetes 2.0"


def test_a_mistyped_map_name_lists_the_real_ones():
    with pytest.raises(InputError, match=r"1\.2, X and X-WHO"):
        loaded("1.3")
