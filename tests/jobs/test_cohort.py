import re
from xml.etree import ElementTree

import numpy as np
import pytest

import phevec
from phevec.errors import InputError, NotReady
from phevec.jobs.cli import main

STRANGER = 123456789


@pytest.fixture(scope="module")
def site(new_served_site):
    return new_served_site()


@pytest.fixture
def pushing(site, postgres, monkeypatch):
    monkeypatch.setenv("PHEVEC_RESULTS_PASSWORD", postgres.password)
    postgres.run("CREATE SCHEMA pushed")
    yield phevec.load_site(
        site, {"results": {"jdbc_url": postgres.url, "jdbc_schema": "pushed", "jdbc_user": postgres.user}}
    )
    postgres.run("DROP SCHEMA pushed CASCADE")


def rows(site, query):
    return [tuple(row) for row in phevec.sql(site, query).collect()]


def test_cases_then_their_controls_with_every_case_accounted_for(site, capsys):
    cases = phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "250.2"}, name="Diabetes")
    arguments = "cohort 2 --template matched_controls --param cohort=1 --param ratio=2"
    assert main([*arguments.split(), "-c", str(site)]) == 0
    printed = capsys.readouterr().out
    tallies = re.findall(r"(\d+) (cases .*)", printed)
    before, after = map(float, re.findall(r"matching +mean ([\d.]+)", printed))
    assert after < before / 2
    page = site.parent / "warehouse" / "reports" / "balance-cohort-2.html"
    assert str(page) in printed
    assert "Age, years" in "".join(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
    assert sum(int(count) for count, _ in tallies) == cases.people > 20
    controls = sum(int(count) * int(text[-1]) for count, text in tallies if text.startswith("cases matched"))
    assert rows(
        site,
        """SELECT cohort_definition_name, origin, served_model_id, count(DISTINCT subject_id)
        FROM cohort JOIN cohort_definition USING (cohort_definition_id)
        WHERE cohort_definition_id <= 2 GROUP BY ALL ORDER BY 2 DESC""",
    ) == [
        ("Diabetes", "template phecode_cases", "svd/1", cases.people),
        ("Cohort 2", "template matched_controls", "svd/1", controls),
    ]
    assert rows(
        site,
        """SELECT count_if(first_date <= cohort_start_date), count(*) > 0
        FROM cohort JOIN person_phecode ON person_id = subject_id
        WHERE cohort_definition_id = 2 AND phecode = '250.2'""",
    ) == [(0, True)], "a control may get the disease later, and never has it already"
    phevec.cohort(site, 2, template="phecode_cases", parameters={"phecode": "250.2"})
    assert not list(page.parent.glob("balance-*"))


@pytest.mark.parametrize("day", ["'2020-01-01'", "make_date(2020, 1, 1)"], ids=["in process", "on Spark"])
def test_a_query_may_name_people_as_person_id_and_give_no_end(site, day):
    stored = phevec.cohort(site, 7, f"SELECT Person_ID, {day} AS cohort_start_date FROM person WHERE person_id = 42")
    assert (stored.people, stored.intervals) == (1, 1)
    with pytest.raises(InputError, match="two columns called subject_id"):
        phevec.cohort(site, 7, f"SELECT 1 AS subject_id, 2 AS subject_id, {day} AS cohort_start_date")


def test_an_atlas_export_is_read_as_a_spreadsheet_saved_it_and_pushed_with_the_vectors(
    site, pushing, postgres, tmp_path
):
    file = tmp_path / "export.csv"
    lines = [
        "COHORT_DEFINITION_ID;SUBJECT_ID;COHORT_START_DATE;COHORT_END_DATE",
        "1776;42.0;31/01/1900;01/02/1900",
        "",
        f"1776;{STRANGER};01/01/2020;01/01/2020",
        "1777;43;01/01/2020;01/01/2020",
    ]
    file.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    stored = phevec.cohort(site, 3, import_file=file, source_id=1776)
    assert [(text.split()[0], count) for text, count in stored.tallies.items()] == [("left", 1), ("intervals", 1)]

    with pytest.raises(NotReady, match="no cohort 9"):
        phevec.push(pushing, [3, 9])
    with pytest.raises(NotReady, match="phevec subtypes"):
        phevec.push(pushing, [3], subtypes=True)
    phevec.push(pushing, [3], embeddings=True)
    assert postgres.run("SELECT * FROM pushed.phevec_cohort") == "3|42|1900-01-31|1900-02-01"
    vector = postgres.run("SELECT embedding FROM pushed.phevec_person_embedding WHERE person_id = 42")
    ((expected,),) = rows(site, "SELECT embedding FROM person_embedding WHERE person_id = 42")
    assert np.array(vector.strip("{}").split(","), dtype=np.float32).tolist() == expected


@pytest.mark.slow
def test_real_subtypes_become_a_cohort_and_reach_the_database(site, pushing, postgres):
    phevec.subtypes(site, ["250.2"])
    ((members,),) = rows(site, "SELECT count(*) FROM subtype_assignment WHERE subtype = 1")
    assert (
        phevec.cohort(site, 5, template="subtype_members", parameters={"phecode": "250.2", "subtype": 1}).people
        == members
    )
    phevec.push(pushing, subtypes=True)
    assert postgres.run("SELECT count(*) FROM pushed.phevec_subtype_assignment WHERE subtype = 1") == str(members)


@pytest.mark.slow
def test_real_risks_become_a_cohort(site):
    phevec.evaluate(phevec.load_site(site, {"evaluate.min_test_cases": 10}), "phenotyping")
    ((target,),) = rows(
        site, "SELECT min(target) FROM evaluation_prediction WHERE model_id = 'svd/1' AND task = 'phenotyping'"
    )
    phevec.predict(site, "phenotyping", targets=[target])
    parameters = {"target": target, "top": 7, "task": "phenotyping"}
    assert phevec.cohort(site, 6, template="high_risk", parameters=parameters).people == 7


def test_a_faulty_cohort_in_the_cdm_publishes_nothing(site):
    manifest = (site.parent / "warehouse" / "manifest.json").read_text()
    with pytest.raises(InputError, match="has no cohort table"):
        phevec.cohort(site, 4, import_cdm=True)
    header = "cohort_definition_id,subject_id,cohort_start_date,cohort_end_date"
    (site.parent / "cdm" / "COHORT.csv").write_text(
        f"{header}\n4,42,2020-01-01,2020-01-01\n4,43,2020-01-02,2020-01-01\n"
    )
    with pytest.raises(InputError, match="2 rows, 1 end before they start"):
        phevec.cohort(site, 4, import_cdm=True)
    (site.parent / "cdm" / "COHORT.csv").write_text(
        f"{header}\n4,42,2020-01-01,2020-01-01\n4,4,3,2020-01-01,2020-01-01\n"
    )
    with pytest.raises(InputError, match="1 rows of the cohort table have the wrong number of cells"):
        phevec.cohort(site, 4, import_cdm=True)
    assert (site.parent / "warehouse" / "manifest.json").read_text() == manifest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cohort 1", "exactly one of"),
        ("cohort 1 SELECT --import-cdm", "exactly one of"),
        ("cohort 1 --template look_alikes", "needs cohort and needs index_date"),
        ("push", "Say what to write"),
        ("push --embeddings", "results.jdbc_url"),
        ("push --embeddings --set results.jdbc_url=jdbc:postgresql:db?password=hunter2", "take the password out"),
        ("push --embeddings --set results.jdbc_schema=a;b", "Bad setting results.jdbc_schema"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(site, capsys, arguments, message):
    assert main([*arguments.split(), "-c", str(site)]) == 2
    err = capsys.readouterr().err
    assert message in err
    assert "hunter2" not in err
