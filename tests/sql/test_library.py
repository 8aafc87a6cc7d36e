import re
from pathlib import Path

import pytest

from phevec.query import library, statements


def test_a_semicolon_in_a_quote_or_comment_ends_nothing():
    first = r"""SELECT ';', "it's;", 'a\';', 'b\\', r'c\', `d;` /* ; ' */ -- don't;""" + "\nFROM t"
    assert statements.split(f"{first};;\r\nSELECT 2; -- the end") == [first, "SELECT 2"]


@pytest.mark.parametrize(
    ("text", "finished"),
    [
        ("SELECT 1;", True),
        ("SELECT 1; -- why", True),
        ("", True),
        ("SELECT ';", False),
        ("/* a;", False),
        ("A; B", False),
    ],
)
def test_the_shell_waits_for_the_end_of_a_statement(text, finished):
    assert statements.is_finished(text) is finished


def test_only_markers_are_parameters():
    assert statements.markers("SELECT :a, (:b), x::int, '12:30 :c', CAST(y AS struct<d:int>) -- :e") == {"a", "b"}


def test_a_query_gets_only_what_it_names_each_after_its_needs():
    assert library.names_used("SELECT count(*) FROM `Person` -- not cohort") == ["person"]
    used = library.names_used("SELECT * FROM similar_codes('ICD9CM', '250.00')")
    needs = ["all_code_embedding", "served_model", "code_embedding", "code_name", "phecode", "dot_product"]
    assert used == [*needs, "similar_codes"]


def test_every_function_and_template_is_run_by_a_test():
    """A function that another one calls is run with it."""
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py") if file != Path(__file__))
    called = " ".join(re.findall(r"(\w+)\(", tests))
    assert set(library.functions()) <= set(library.names_used(called))
    assert set(library.sql_files("cohorts")) == set(re.findall(r'from_template\("(\w+)"', tests))


def test_no_parameter_is_named_like_a_column():
    """Spark would silently read the column instead."""
    for name in library.functions():
        parameters = set(re.findall(r"[(,] ?(\w+) [A-Z]", library.signature(name)))
        columns = {column.name for table in library.tables_behind(name) for column in table.columns}
        assert parameters
        assert not parameters & columns, name
