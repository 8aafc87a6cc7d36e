from datetime import date

from phevec.warehouse.manifest import Build, Manifest
from phevec.warehouse.out_of_date import out_of_date
from phevec.warehouse.results import Result

BUILD = Build(build_id="b2", split={}, phecodes="1.2", phecode_map_hash="map")


def commands(*results, champion, build=BUILD):
    manifest = Manifest(build=build, data="now", results=results, champions={"lda": champion}, served_model="svd/1")
    return {stale.result.model_id: stale.commands for stale in out_of_date(manifest)}


def stale(kind, model_id, **facts):
    return Result(kind=kind, model_id=model_id, build_id="b1", data="then", **facts)


def test_any_methods_earlier_champion_is_owed_nothing_once_it_is_replaced():
    vectors = stale("vectors", "lda/1", split={"salt": "old"})
    assert commands(vectors, champion="lda/1") == {"lda/1": ("phevec train lda", "phevec promote lda")}
    assert commands(vectors, champion="lda/2") == {"lda/1": ()}


def test_of_several_champions_subtypes_only_the_last_are_owed():
    fits = [stale("subtypes", f"lda/{version}", subjects=("153",)) for version in (1, 2)]
    assert commands(*fits, champion="lda/3") == {"lda/1": (), "lda/2": ("phevec subtypes 153 --assign --model lda/2",)}


def test_many_targets_are_renewed_by_a_refresh_that_keeps_the_as_of_date():
    risks = stale("risks", "lda/1", task="onset", subjects=tuple(map(str, range(11))))
    earlier = BUILD.model_copy(update={"as_of": date(2020, 1, 1)})
    assert commands(risks, champion="lda/1", build=earlier) == {"lda/1": ("phevec refresh --as-of 2020-01-01",)}
