import csv
import io
from functools import partial

import pandas as pd
import pytest

import phevec
from phevec.analytics.multisite.results import files
from phevec.analytics.multisite.results.tables import PREDICTION, TABLES
from phevec.errors import InputError, SettingsError
from phevec.jobs.cli import main
from phevec.jobs.pool import parse_resaved
from tests.site_results import result_of

AUROCS = {"008": 0.812, "250.10": 0.7}
write, read = partial(files.write, name_of_code=str), partial(files.read, parse=parse_resaved)


@pytest.fixture
def folder(tmp_path):
    write(result_of("Zürich", AUROCS, internal=AUROCS, name="Sjögren's, primary"), tmp_path / "out")
    return tmp_path / "out"


def resave(folder, change):
    file = folder / "prediction.csv"
    file.write_text(change(file.read_text(encoding="utf-8")), encoding="utf-8")


def in_a_german_spreadsheet(text):
    rows = [
        [cell.replace(".", ",") if cell[:1].isdigit() else cell for cell in row]
        for row in csv.reader(io.StringIO(text))
    ]
    return "\ufeff" + "".join(";".join(row) + "\r\n" for row in rows)


@pytest.mark.parametrize(
    "change",
    [
        in_a_german_spreadsheet,
        lambda text: f"Approved for release\n\n{text}\n,,,\n",
        lambda text: text.replace("auroc", "AUROC").replace("frozen", "Frozen"),
    ],
)
def test_a_table_that_was_reviewed_and_saved_again_reads_the_same(folder, change):
    before = read(folder)
    resave(folder, change)
    for table in TABLES:
        pd.testing.assert_frame_equal(read(folder)[table], before[table])
    assert before[PREDICTION]["target"].tolist() == ["PHECODE:008", "PHECODE:250.10"]


@pytest.mark.parametrize("name", ["=HYPERLINK(1)", "+1", "-2", "@SUM(A1)", "\t=1", "x;=1+1", "008", "1-2", "'quoted"])
def test_text_stays_text_in_a_spreadsheet_and_comes_back_unchanged(tmp_path, name):
    write(result_of("a", AUROCS, name=name), tmp_path / "out")
    cell = pd.read_csv(tmp_path / "out" / "prediction.csv", dtype=str)["target_name"][0]
    assert all(part[0].isalpha() or part[0] == "'" for part in cell.split(";"))
    for result in (read(tmp_path / "out"), files.read(tmp_path / "out")):
        assert result[PREDICTION]["target_name"][0] == name.strip()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("0.812", "81.2"), "Line 2 .* auroc must be empty, or a number from 0 to 1"),
        (lambda text: text + text.splitlines()[1], "repeats an earlier line"),
        (lambda text: text.replace(",auroc,", ",score,"), "no column auroc"),
        (lambda text: text.replace("frozen", "thawed"), "probe must be one of"),
    ],
)
def test_a_table_that_was_spoiled_is_refused_with_the_cause(folder, change, message):
    resave(folder, change)
    with pytest.raises(InputError, match=message):
        read(folder)


def test_rows_and_cells_may_be_withheld(folder, tmp_path):
    resave(folder, lambda text: "\n".join(text.replace("0.812", "").splitlines()[:2]))
    estimates = phevec.pool(folder, out=tmp_path / "page.html").estimates
    assert "prediction" not in set(estimates["table"])
    assert "prediction_means" in set(estimates["table"])


def test_a_whole_table_may_be_withheld(folder, tmp_path):
    resave(folder, lambda text: text.splitlines()[0])
    assert "mean AUROC 0.756" in str(phevec.pool(folder, out=tmp_path / "page.html"))


def test_somebodys_own_files_of_the_same_names_are_not_replaced(tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(SettingsError, match="holds other files"):
        write(result_of("a", AUROCS), tmp_path)


def test_a_later_format_is_refused(folder):
    file = folder / "result.json"
    file.write_bytes(file.read_bytes().replace(b'"format_version": 2', b'"format_version": 3'))
    with pytest.raises(InputError, match="Upgrade phevec"):
        read(folder)


def test_only_earlier_results_and_reports_are_replaced(folder, tmp_path):
    write(result_of("again", AUROCS), folder)
    assert not (folder / "reference").exists()
    (folder / "approval.txt").write_text("signed")
    with pytest.raises(SettingsError, match="holds other files"):
        write(result_of("third", AUROCS), folder)
    assert main(["pool", str(folder), "--out", str(folder / "approval.txt")]) == 2
    assert main(["pool", str(folder), "--out", str(folder / "index.html")]) == 2
    assert (folder / "approval.txt").read_text() == "signed"
    assert [main(["pool", str(folder), "--out", str(tmp_path / "page.html")]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("site", "facts", "pooled"),
    [
        ("Home", {"n_people": "5200"}, 1),
        ("home", {"n_people": "90000"}, 2),
        ("home", {"people_compared": True}, 2),
        ("turin", {}, 2),
    ],
)
def test_an_older_result_from_the_kits_own_site_is_not_pooled(tmp_path, site, facts, pooled):
    write(result_of("leeds", {"250": 0.7}, internal={"250": 0.7}), tmp_path / "a")
    write(result_of(site, {"250": 0.9}, internal={"250": 0.7}, **facts), tmp_path / "b")
    found = phevec.pool([tmp_path / "a", tmp_path / "b"], out=tmp_path / "pooled.html")
    assert found.summary.startswith(f"Pooled {pooled} of 2 sites")
    assert ("may come from training people" in found.report.read_text()) == (pooled == 1)
