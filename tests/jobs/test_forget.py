import re
import shutil
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import phevec
from phevec.errors import InputError
from phevec.etl.sources.person_ids import read_person_ids
from phevec.warehouse.tables.cohorts import COHORT
from tests.cdm_edits import PLANTED_CODE, PLANTED_ID
from tests.published import files_holding, published


def test_a_forgotten_person_is_nowhere_in_the_warehouse_and_stays_out_of_a_new_one(new_served_site):
    site = new_served_site()
    warehouse = site.parent / "warehouse"
    phevec.cohort(
        site, 1, f"SELECT person_id, birth_date AS cohort_start_date FROM person WHERE person_id IN (1, {PLANTED_ID})"
    )
    # Somebody else's rows, of which one breaks a rule.
    cohort = DeltaTable(warehouse / "tables" / "cohort")
    stray = [
        dict(zip(COHORT.names, (9, one, date(2020, 1, 1), date(2010, 1, 1)), strict=True)) for one in (2, PLANTED_ID)
    ]
    write_deltalake(cohort, pa.Table.from_pylist(stray, cohort.to_pyarrow_dataset().schema), mode="append")
    (warehouse / "reports" / "old.html").write_text(str(PLANTED_ID))
    own, unrelated = phevec.review(site, cohort=1), phevec.review(site, [1])
    nearest = re.findall(r'class="id"[^>]*>(\d+)<', own.pages[PLANTED_ID].read_text())
    of_neighbours = phevec.review(site, nearest)
    assert PLANTED_ID not in of_neighbours.pages
    assert [bool(files_holding(one.page.parent, PLANTED_ID)) for one in (of_neighbours, unrelated)] == [True, False]
    (warehouse / "reviews" / "copy.csv").write_text(str(PLANTED_ID))
    places = {"/".join(file.split("/")[:2]) for file in files_holding(warehouse, PLANTED_ID)}
    assert {"tables/person", "tables/cohort", "tables/person_year_embedding"} < places
    assert any(place.startswith("snapshots") for place in places)
    others = published(site, "code_event").query(f"person_id != {PLANTED_ID}").reset_index(drop=True)

    erased = phevec.forget(site, [PLANTED_ID, 404_404_404])
    assert (erased.named, erased.found) == (2, 1)
    assert list((warehouse / "reviews").iterdir()) == [unrelated.page.parent]
    assert re.findall(r"reviews/([^/]+)/", phevec.status(site).index.read_text()) == [unrelated.page.parent.name]
    assert files_holding(warehouse, PLANTED_ID) == []
    assert files_holding(warehouse / "tables" / "code_week", PLANTED_CODE) == []
    assert files_holding(warehouse / "tables" / "code_name", PLANTED_CODE) == []
    assert published(site, "code_event").equals(others)
    assert published(site, "cohort")["subject_id"].tolist() == [1]
    assert [pq.read_table(file)["subject_id"].to_pylist() for file in warehouse.glob("set-aside/*/*")] == [[2]]
    assert not phevec.status(site).stale
    assert not phevec.status(site).manifest.inputs

    shutil.rmtree(warehouse)
    phevec.build(site)
    assert files_holding(site.parent / "warehouse", PLANTED_ID) == []
    assert published(site, "code_event").equals(others)


@pytest.mark.parametrize(
    "text",
    [
        "1\n-9223372036854775807\n",
        '\ufeffPERSON_ID\r\n"1"\r\n\r\n-9223372036854775807\r\n',
        "Erasure requests;\n\nperson_id;\n1.0;\n -9223372036854775807;\n",
        "Rank\tPerson ID\tNote\n7\t1\tcafé, seen\n8\t'-9223372036854775807\t\n9\t1\tagain\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_list_of_ids_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "ids.csv").write_text(text, encoding=encoding, newline="")
    assert read_person_ids((), tmp_path / "ids.csv", "") == [1, -9223372036854775807]


@pytest.mark.parametrize("line", ["9.18274E+17", "12,34", "9223372036854775808", "person_id"])
def test_a_line_that_is_not_one_exact_id_stops_everything(tmp_path, line):
    (tmp_path / "ids.csv").write_text(f"1\n{line}\n")
    with pytest.raises(InputError, match=r"Line 2 of .* Nobody was erased"):
        phevec.forget(tmp_path / "site.toml", file=tmp_path / "ids.csv")


@pytest.mark.parametrize("row", ["12,34,Smith", ",Smith", "9.18274E+17,Smith"])
def test_a_tables_row_without_one_exact_id_stops_everything(tmp_path, row):
    (tmp_path / "ids.csv").write_text(f"person_id,name\n1,Jones\n{row}\n")
    with pytest.raises(InputError, match="Line 3 of") as refusal:
        read_person_ids((), tmp_path / "ids.csv", "")
    assert "Smith" not in str(refusal.value)
