"""Chart review, on the released site: it has a served model, a cohort, risks and subtypes, and needs no Java."""

import csv
import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import phevec
from phevec.analytics.evaluation.kept_probes import probes_behind
from phevec.analytics.explanation import risk_score
from phevec.analytics.review import selection
from phevec.analytics.subtypes.stored import StoredSubtypes
from phevec.errors import InputError, NotReady, SettingsError
from phevec.histories import Histories
from phevec.jobs.cli import main
from phevec.jobs.context import Context
from phevec.warehouse.known import histories_at
from phevec.warehouse.store import Warehouse
from tests.analytics.conftest import browser, open_page  # noqa: F401 (fixtures)
from tests.published import files_holding, published

MARKUP = '=cmd|<b id="user">'


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).parents[1] / "releases/format-1.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return folder / "site"


@pytest.fixture
def site(original, tmp_path):
    return shutil.copytree(original, tmp_path / "site") / "site.toml"


def rows_of(capsys, site, query):
    capsys.readouterr()
    assert main(["sql", "-c", str(site), "--format", "csv", query]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def worklist(reviewed):
    return list(csv.DictReader(io.StringIO(reviewed.worklist.read_text(encoding="utf-8-sig"))))


def test_a_page_shows_what_the_views_hold_and_its_links_and_search_work(site, capsys, open_page):  # noqa: F811
    both = "FROM prediction JOIN subtype_assignment USING (person_id) WHERE target = 'any-hypertension'"
    [found] = rows_of(capsys, site, f"SELECT person_id, risk, subtype {both} ORDER BY person_id LIMIT 1")
    person = int(found["person_id"])
    similar = rows_of(capsys, site, f"SELECT * FROM similar_patients({person}, 10) ORDER BY rank")
    query = f"SELECT person_id, birth_date AS cohort_start_date FROM person WHERE person_id IN ({person}, 1500)"
    phevec.cohort(site, 5, query, name=MARKUP)
    reviewed = phevec.review(site, cohort=5)

    page = open_page(site.parent / "warehouse/reports/index.html")
    assert "Patient data" in page.locator("li", has_text="Cohort 5").inner_text()
    page.get_by_role("link", name="Cohort 5").click()
    assert MARKUP in page.locator(".lead").inner_text()
    page.get_by_role("link", name=str(person), exact=True).click()
    assert page.locator("#user").count() == 0
    assert "Patient data" in page.locator("header").inner_text()
    assert "holds no person's id" not in page.locator("footer").inner_text()

    events = published(site, "code_event").query(f"person_id == {person}")
    shown = page.locator("#entries tr[data-tags=diagnosis], #entries tr[data-tags=procedure]").all_inner_texts()
    expected = zip(events["event_date"].map(str), events["vocabulary_id"] + ":" + events["code"], strict=True)
    assert sorted((text.split()[0], text.split()[-1]) for text in shown) == sorted(expected)
    page.get_by_role("searchbox").fill("essential hypertension")
    visible = page.locator("#entries tbody tr:visible").count()
    assert 0 < visible == events["code"].isin(["I10", "401.0", "401.1", "401.9"]).sum()

    assert f"{100 * float(found['risk']):.1f}%" in page.locator(".risks tr", has_text="any-hypertension").inner_text()
    assert f" {found['subtype']} of 2" in page.locator("#places").inner_text()
    assert page.locator("#places .drivers li").count() > 0
    assert page.locator("#nearest .id").all_inner_texts() == [row["person_id"] for row in similar]
    had = published(site, "person_phecode").merge(published(site, "phecode")).groupby("person_id")["name"].agg(set)
    shared = set(page.locator("#nearest tbody tr").first.locator(".shared").all_inner_texts())
    assert set() < shared & set(published(site, "phecode")["name"]) <= had[person] & had[int(similar[0]["person_id"])]

    page.set_viewport_size({"width": 360, "height": 700})
    for file in (reviewed.pages[person], reviewed.page, site.parent / "warehouse/reports/index.html"):
        page.goto(file.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    [row] = (row for row in worklist(reviewed) if row["person_id"] == str(person))
    [risk] = (value for name, value in row.items() if name.startswith("risk: Any hypertension"))
    assert float(risk) == pytest.approx(float(found["risk"]), abs=1e-6)


def test_the_explained_risk_is_the_served_one_and_its_first_driver_moves_it_most(site, capsys):
    context = Context(site)
    [result] = (
        one
        for one in context.warehouse.manifest.of_kind("risks")
        if one.subjects == ("any-hypertension",) and one.is_scheduled
    )
    [top] = rows_of(capsys, site, "SELECT * FROM high_risk('any-hypertension', 1)")
    version, model = context.model(result.model_id)
    with context.warehouse.connect() as db:
        rows = db.sql("SELECT {id} AS person_id, {day} AS index_date", id=int(top["person_id"]), day=result.index_date)
        people = Histories.from_arrow(next(histories_at(db, rows)))
    score = risk_score(model, probes_behind(context.registry, version, result).only(result.subjects), people)

    def risk_without(token):
        return score(model.encode(people.only(people.token != token)), np.zeros(1, int)).item()

    assert risk_without(-1) == pytest.approx(float(top["risk"]), rel=1e-4)
    strongest = people.names[np.argmin([risk_without(token) for token in range(len(people.names))])].as_py()
    page = phevec.review(site, top["person_id"]).pages[int(top["person_id"])].read_text()
    explained = phevec.explain(site, top["person_id"], risk="any-hypertension", task="outcomes", top=999).codes
    assert explained.set_index("code")["effect"].idxmax() == strongest
    assert page.partition("any-hypertension")[2].partition('<li title="')[2].startswith(f'{strongest}"')


@pytest.mark.slow
def test_a_review_names_nobody_outside_its_folder_and_starts_no_java(site):
    (site.parent / "ids.csv").write_text("rank;person_id\n1;1234\n2;404505606707\n3;1111\n")
    script = "import sys; from phevec.jobs.cli import main; main(sys.argv[1:]); assert 'py4j' not in sys.modules"
    arguments = ["review", "--file", "ids.csv", "--set", "spark.catalog_database=phevec"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=site.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "left out: 1 (number 2 of the list)" in done.stdout
    assert "404505606707" not in done.stdout + done.stderr
    assert files_holding(site.parent, 404505606707) == ["ids.csv"]
    [file] = site.parent.glob("warehouse/reviews/*/worklist.csv")
    assert [line.partition(",")[0] for line in file.read_text().splitlines()[1:]] == ["1234", "1111"]
    assert list(phevec.review(site, file=file).pages) == [1234, 1111]


@pytest.mark.parametrize("by_markers", [False, True])
def test_a_subtypes_first_driver_is_its_marker_or_the_code_that_most_moves_its_odds(site, by_markers):
    context = Context(site)
    cases = published(site, "subtype_assignment")
    case = cases.loc[cases["probability"].idxmin()]
    loaded, person = context.model(case["model_id"]), int(case["person_id"])
    rule = (stored := StoredSubtypes(context.registry, loaded)).latest("401.1")
    with context.warehouse.connect() as db:
        rows = db.sql("SELECT {id} AS person_id, {day} AS index_date", id=person, day=case["landmark"])
        people = Histories.from_arrow(next(histories_at(db, rows)))
    without = [loaded.model.encode(people.only(people.token != token)) for token in range(len(people.names))]
    chances = rule.mixture.probabilities(np.vstack(without))[:, case["subtype"] - 1]
    heading, expected = "Towards another group", {people.names[chances.argmax()].as_py()}
    if by_markers:
        markers = [["401.1" if subtype == case["subtype"] else "none"] for subtype in rule.subtype_of]
        stored.keep_as_latest([rule.model_copy(update={"markers": markers})])
        heading, expected = "Markers of this group", {"ICD10CM:I10", "ICD9CM:401.0", "ICD9CM:401.1", "ICD9CM:401.9"}
    shown = phevec.review(site, person).pages[person].read_text().partition(heading)[2]
    assert shown.partition('<li title="')[2].partition('"')[0] in expected


def test_a_record_is_shown_when_every_result_is_out_of_date(site):
    warehouse = Warehouse(site.parent / "warehouse")
    warehouse.write_manifest(warehouse.manifest.changed(data="other"))
    shutil.rmtree(site.parent / "mlflow")
    page = phevec.review(site, [1]).pages[1].read_text()
    assert all(f"Some {kind} are out of date" in page for kind in ("vectors", "risks", "subtypes"))
    assert page.count('data-tags="diagnosis"') > 0
    assert 'id="nearest"' not in page


def test_a_new_review_of_a_cohort_replaces_the_last_unless_that_holds_notes(site):
    first = phevec.review(site, cohort=1, sample=3)
    first.worklist.write_text(first.worklist.read_text().replace(",,,,", ",,AB,yes,", 1))
    second, third = (phevec.review(site, cohort=1, sample=3) for _ in range(2))
    assert [one.page.exists() for one in (first, second, third)] == [True, False, True]
    assert list(first.pages) == list(third.pages)
    assert set(third.pages) < set(published(site, "cohort").query("cohort_definition_id == 1")["subject_id"])


def test_what_cannot_be_reviewed_is_refused_and_writes_nothing(site, monkeypatch):
    for error, message, arguments in (
        (SettingsError, "either", {}),
        (SettingsError, "either", {"cohort": 1, "person_ids": [1]}),
        (NotReady, "Cohort 9 has nobody", {"cohort": 9}),
        (InputError, "None of those", {"person_ids": [7]}),
        (InputError, "Id number 2 .* Nobody was reviewed", {"person_ids": [1, 1.5]}),
        (InputError, "at most 1,000", {"person_ids": range(1001)}),
    ):
        with pytest.raises(error, match=message):
            phevec.review(site, **arguments)
    monkeypatch.setattr(selection, "MAX_PEOPLE", 5)
    with pytest.raises(InputError, match=r"at most 5\. .* --sample"):
        phevec.review(site, cohort=1)
    assert not (site.parent / "warehouse/reviews").exists()
