import filecmp
from functools import cache
from importlib.resources import files

import pytest

from benchmarks.phecodes import agreement
from phevec.etl.codes.candidates import Code
from phevec.etl.phecodes import icd
from phevec.etl.phecodes.editions import BY_HASH
from phevec.etl.phecodes.mapping import unlisted_links
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.phecodes.write_additions import write_additions


@cache
def loaded(name="1.2", **settings):
    return load_map(PhecodeSettings.parse({"map": name, **settings}))


@cache
def direct(name="1.2", **settings):
    links = loaded(name, **settings).links.to_pandas().query("direct")
    found = {}
    for row in links.itertuples():
        found.setdefault(f"{row.vocabulary_id}:{row.code}", {})[row.phecode] = row.origin
    return found


@pytest.mark.parametrize(("digest", "edition"), BY_HASH.items(), ids=str)
def test_an_edition_keeps_its_hash(digest, edition):
    assert loaded(edition.map, edition=edition.number, published_only=edition.published_only).hash == digest


@pytest.mark.parametrize(
    ("code", "phecode", "origin"),
    [
        ("ICD9CM:564.00", "563", "published"),
        ("ICD9CM:784.0", "339", "published"),
        ("ICD9CM:787.91", "561.1", "published"),
        ("ICD10CM:I21.9", "411.2", "WHO equivalent"),
        ("ICD10CM:R51.9", "339", "replaced code"),
        ("ICD10CM:I48.20", "427.21", "replaced code"),
        ("ICD10CM:K21.00", "530.14", "replaced code"),
        ("ICD10CM:M54.50", "760", "replaced code"),
        ("ICD10CM:N18.31", "585.33", "replaced code"),
        ("ICD10CM:G20.A1", "332", "replaced code"),
        ("ICD10CM:R05.9", "512.8", "replaced code"),
        ("ICD10CM:K85.90", "577.1", "replaced code"),
        ("ICD10CM:I27.20", "415.2", "replaced code"),
        ("ICD10CM:F32.A", "296.22", "parent"),
        ("ICD10CM:I16.0", "401.3", "parent"),
        # Its parent K59 is 564, a functional disorder.
        ("ICD10CM:K59.00", "563", "ICD-9 equivalent"),
        ("ICD10CM:M05", "714.1", "children"),
        ("ICD10CM:U07.1", "079", "corrected"),
        ("ICD10CM:E67", "278", "corrected"),
        ("ICD10CM:R73.03", "250.42", "corrected"),
        ("ICD10:E10.4", "250.14", "corrected"),
    ],
)
def test_a_code_gets_the_phecode_that_a_clinician_expects(code, phecode, origin):
    assert direct()[code] == {phecode: origin}


@pytest.mark.parametrize(
    "code",
    [
        "ICD10CM:N39",  # Its codes disagree.
        "ICD10CM:Z37",  # Most of its codes are multiple births, and most births are not.
        "ICD10:Z37.0",  # A live birth, beside stillbirths.
        "ICD10CM:R29.700",  # A stroke score.
        "ICD10CM:T40.726A",  # Underdosing, beside poisonings.
        "ICD9CM:V27.0",
        "ICD9CM:E849.0",
    ],
)
def test_a_code_without_agreeing_evidence_stays_unmapped(code):
    assert code not in direct()


def test_a_few_mapped_siblings_do_not_speak_for_codes_that_the_map_left_out():
    assert "ICD10CM:O31.00X0" in direct("X")
    assert "ICD10CM:O31.10X0" not in direct("X")


def test_no_code_is_both_types_of_diabetes():
    links = loaded().links.to_pandas()
    assert links[links["code"].str.startswith("E10") & (links["phecode"] == "250.2")].empty
    assert links[links["code"].str.startswith("E11") & (links["phecode"] == "250.1")].empty


@pytest.mark.parametrize("name", ["1.2", "X"])
def test_nineteen_in_twenty_billable_diseases_have_a_phecode(name):
    codes = [f"ICD10CM:{code}" for code in icd.billable("ICD10CM") if code < "S"]
    assert sum(code in direct(name) for code in codes) > 0.95 * len(codes)


def test_derived_pairs_agree_with_hidden_published_ones():
    codes = agreement("1.2")
    assert (codes["n_derived"] > 0).mean() > 0.8
    assert codes["n_agreeing"].sum() > 0.95 * codes["n_derived"].sum()


def test_published_only_derives_and_corrects_nothing():
    found = direct(published_only=True)
    assert set(loaded(published_only=True).links["origin"].to_pylist()) == {"published"}
    assert ("ICD9CM:564.00" in found, "ICD10CM:I21.9" in found, *found["ICD10CM:R73.03"]) == (True, False, "271.3")


def test_scrotal_pain_is_for_men_from_edition_2():
    def sex(found):
        return found.phecodes.to_pandas().set_index("phecode")["sex"]["GU_603.6"]

    assert (sex(loaded("X")), sex(loaded("X", edition=1, published_only=False))) == ("male", "both")


def test_a_code_newer_or_longer_than_the_map_takes_after_its_parent():
    def found(name, vocabulary, *codes):
        own = {Code(vocabulary, code) for code in codes}
        return {(row["code"], row["phecode"]) for row in unlisted_links(loaded(name), own).to_pylist() if row["direct"]}

    assert found("X-WHO", "ICD10", "M54.56", "I10.9", "E11.9", "Z00.01") == {
        ("M54.56", "MS_718.4"),
        ("I10.9", "CV_401.1"),
    }
    assert found("1.2", "ICD10CM", "N18.33", "N39", "R29.7001", "X99.99") == {("N18.33", "585.33")}


def test_a_warehouse_keeps_its_edition_unless_the_settings_say_otherwise():
    first = loaded(edition=1, published_only=False).hash
    kept = [PhecodeSettings.parse(values).keeping(first).edition for values in ({}, {"edition": 2}, {"map": "X"})]
    assert kept == [1, 2, None]


@pytest.mark.slow
def test_the_added_tables_are_what_the_script_writes(public_data, tmp_path):
    write_additions(public_data / "phecode_files", tmp_path)
    names = [file.name for file in tmp_path.iterdir()]
    assert filecmp.cmpfiles(tmp_path, str(files("phevec.etl.phecodes") / "added"), names, shallow=False)[0] == names
    assert len(names) == 4
