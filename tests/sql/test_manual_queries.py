"""Every view, and every query that the manual shows, answers in process on a site that has all the tables."""

import re
import tarfile
from pathlib import Path

import pytest

import phevec
from phevec.errors import NotReady
from phevec.jobs.cli.demo_report import QUERIES
from phevec.query import library, printed, statements
from phevec.query.in_process import translate
from phevec.query.session import QuerySession
from phevec.warehouse.store import Warehouse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "tests/releases/format-1-manual.md"]
PARAMETERS = {"id": "42", "n": "20", "cases": "1"}
ON_THAT_SITE = {
    "high_risk('250.2',": "high_risk('250.2', of_task => 'phenotyping-hidden',",
    "subtype_members('250.2'": "subtype_members('401.1'",
    "phecode = '153'": "phecode = '401.1'",
}


def manual_queries():
    text = "\n".join(page.read_text() for page in PAGES)
    found = [query for block in re.findall(r"```sql\n(.*?)```", text, re.DOTALL) for query in statements.split(block)]
    found += re.findall(r'"(SELECT [^"]+)"', text) + [
        f"SELECT * {part}" for part in re.findall(r"`(FROM [^`]+)`", text)
    ]
    for shown, stored in ON_THAT_SITE.items():
        found = [query.replace(shown, stored) for query in found]
    return sorted({*found, *QUERIES.values()})


def view_queries():
    # A few people are enough.
    few = {"phecode_status": "phecode = '185'"}
    people = {name for name in library.view_names() if re.search("person|^code_event$|^visit$|^known_year", name)}
    few |= dict.fromkeys(people, "person_id < 20")
    return [f"SELECT * FROM {name} WHERE {few.get(name, 'true')}" for name in library.view_names()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ROOT / "tests/releases/format-1.tar.xz") as packed:
        packed.extractall(folder, filter="data")
    return phevec.load_site(folder / "site")


def in_process(site, queries, **options):
    warehouse, missing = Warehouse(site.warehouse), []
    with warehouse.connect() as db:
        for query in queries:
            try:
                yield query, sorted(printed.from_duckdb(translate(db, warehouse, query, PARAMETERS), **options).rows)
            except NotReady:
                missing.append(query.split()[3])
    assert set(missing) <= {
        "evaluation_prediction",
        "refresh_result",
        "study_check",
        "stratum_assignment",
        "all_stratum_assignment",
    }


def test_none_needs_spark(site):
    assert len(dict(in_process(site, manual_queries() + view_queries(), as_json=True, limit=1))) > 70


@pytest.mark.slow
def test_each_gives_sparks_rows(site, spark):
    # Which rows a LIMIT keeps may be left to chance.
    queries = [re.sub(r" LIMIT \d+$", "", query) for query in manual_queries()] + view_queries()
    with QuerySession(Warehouse(site.warehouse), site.spark) as session:
        for query, rows in in_process(site, queries, as_json=True):
            expected = printed.from_spark(session.frame(query, PARAMETERS), as_json=True).rows
            assert rows == sorted(map(tuple, expected)), query
