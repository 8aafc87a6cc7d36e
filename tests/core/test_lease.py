import os
import time

import pytest

from phevec.errors import LockHeld
from phevec.warehouse.location import Location
from phevec.warehouse.lock import LEASE_SECONDS, lease


def age(file):
    then = time.time() - LEASE_SECONDS - 1
    os.utime(file, (then, then))


def test_another_host_is_turned_away_until_the_first_is_done(tmp_path):
    warehouse = Location.of(tmp_path)
    with lease(warehouse, "first") as confirm:
        with pytest.raises(LockHeld, match="Another phevec job"), lease(warehouse, "second"):
            pass
        confirm()
    with lease(warehouse, "second"):
        assert [file.name for file in (tmp_path / "leases").iterdir()] == ["second"]


def test_a_killed_jobs_lease_yields_to_its_own_host_at_once_and_to_others_in_time(tmp_path):
    warehouse = Location.of(tmp_path)
    (warehouse / "leases" / "first").write(b"")
    with lease(warehouse, "first"):
        pass
    (warehouse / "leases" / "first").write(b"")
    with pytest.raises(LockHeld), lease(warehouse, "second"):
        pass
    age(tmp_path / "leases" / "first")
    with lease(warehouse, "second"):
        pass


def test_a_job_that_stalled_past_its_lease_may_not_commit(tmp_path):
    with lease(Location.of(tmp_path), "first") as confirm:
        age(tmp_path / "leases" / "first")
        for _ in range(2):
            with pytest.raises(LockHeld, match="lost its hold"):
                confirm()
