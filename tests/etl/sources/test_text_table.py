import pytest
from hypothesis import given
from hypothesis import strategies as st

from phevec.errors import InputError
from phevec.etl.sources.text_table import decode, find_layout

KNOWN = ("person_id", "deprivation")


@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [""], ["Deprivation, by person; 2020", ""], ["deprivation"], ["sep=;"]]),
    header=st.sampled_from(
        [("person_id", "deprivation"), ('"PERSON_ID"', " Deprivation "), ("Person ID", "deprivation")]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_a_table_reads_the_same_however_it_was_saved(separator, line_end, title, header, encoding):
    lines = [*title, *map(separator.join, [header, ("1", '"a,;|b"'), ("", ""), (), (" 2", "c ")])]
    text = decode(line_end.join(lines).encode(encoding))
    layout = find_layout(text, KNOWN, "file")
    assert layout.columns == KNOWN
    assert list(layout.rows(text, "file")) == [(len(title) + 2, ["1", "a,;|b"]), (len(title) + 5, ["2", "c"])]


@pytest.mark.parametrize("content", [b"987654,3\n2,4\n", "person_id,deprivation\n987654,3".encode("utf-16")])
def test_a_file_without_a_readable_header_is_refused_and_no_row_is_shown(content):
    with pytest.raises(InputError, match=r"no header that names any of person_id.*UTF-8") as error:
        find_layout(decode(content), KNOWN, "file")
    assert "987654" not in str(error.value)


@pytest.mark.parametrize(
    ("rows", "is_cut"),
    [
        ("1,a,2020-01-15\n2,b,2020-01-15", False),
        ("1,a,2020-01-15\n2,b,", False),
        ("1,a,2020-01-15\n2,b\n", False),
        ("1,a\n2,b", False),
        ('1,a,\n2,"two\nlines, and ""more""",', False),
        ("1,a,\n2,5'10\",", False),
        ("1,a,\n(1 row affected)", False),
        ("1,a,2020-01-15\n2,b", True),
        ("1,a,2020-01-15\n2", True),
        ("1,a,2020-01-15\n2,b,2020-01-1", True),
        ('1,a,2020-01-15\n2,b,"2020-01-15', True),
        ('1,a,\n2,"two\nlines, and', True),
    ],
)
def test_a_file_is_cut_short_if_its_last_line_neither_ends_nor_is_whole(rows, is_cut):
    text = f"person_id,note,death_date\n{rows}"
    layout = find_layout(text, KNOWN, "file")
    assert layout.is_cut_short(text, [cells for _, cells in layout.rows(text, "file")][:-1]) == is_cut


def test_a_needed_column_that_is_there_twice_is_refused():
    assert len(set(find_layout("person_id,note,note,,\n", KNOWN, "file").columns)) == 5
    with pytest.raises(InputError, match="two columns named person_id"):
        find_layout("person_id,PERSON_ID\n", KNOWN, "file")
