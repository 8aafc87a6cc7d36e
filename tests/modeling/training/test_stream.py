import sys
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phevec.errors import PhevecError
from phevec.modeling.training import stream as streaming
from phevec.modeling.training.stream import row_groups, stream
from phevec.warehouse.location import Location


@pytest.fixture
def groups(tmp_path):
    for file in range(3):
        ids = range(10 * file, 10 * file + 10)
        table = pa.table({"id": ids, "ragged": [list(range(number % 4)) for number in ids]})
        pq.write_table(table, tmp_path / f"{file}.parquet", row_group_size=2)
    return row_groups(Location.of(tmp_path).children())


def ids(groups, shuffle=None):
    def unevenly(rows):
        time.sleep(0.004 * (rows["id"][0].as_py() % 3))
        return rows["id"].to_pylist()

    return [number for batch in stream(groups, unevenly, shuffle) for number in batch]


def test_every_row_arrives_once_and_ragged_lists_survive(groups):
    rows = pa.concat_tables(stream(groups, lambda rows: rows)).to_pylist()
    assert rows == [{"id": number, "ragged": list(range(number % 4))} for number in range(30)]


def test_the_seed_and_epoch_fix_the_order_whichever_worker_is_first(groups):
    assert ids(groups, (1, 0)) == ids(groups, (1, 0)) != ids(groups, (1, 1))
    assert sorted(ids(groups, (1, 1))) == list(range(30))


def test_a_failed_read_is_raised_and_not_printed(groups, tmp_path, capfd):
    (tmp_path / "1.parquet").unlink()
    with pytest.raises(FileNotFoundError):
        ids(groups)
    assert capfd.readouterr().err == ""


def test_a_row_group_that_never_arrives_is_an_error(groups, monkeypatch):
    worker = streaming._petastorm().Worker
    process = worker.process
    monkeypatch.setattr(
        worker, "process", lambda self, position, group: position == 4 or process(self, position, group)
    )
    with pytest.raises(PhevecError, match="never arrived"):
        ids(groups)


def test_stopping_early_leaves_no_thread_and_pyarrow_unpatched(groups):
    before = set(threading.enumerate())
    batches = stream(groups, lambda rows: rows)
    next(batches)
    batches.close()
    assert set(threading.enumerate()) <= before
    assert "pyarrow.hdfs" not in sys.modules
    assert not hasattr(pa, "filesystem")
