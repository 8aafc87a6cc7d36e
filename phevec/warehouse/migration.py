"""Read a manifest of format 1, which did not list its results. They are found in the tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from phevec.warehouse.delta import DeltaLog
from phevec.warehouse.manifest import FORMAT_VERSION, Manifest
from phevec.warehouse.results import Result

Read = Callable[[str], ds.Dataset]

# An index date that more of the events come after was chosen by the user, and was not the end of the data.
_LATER_SHARE = 0.01


def from_format_1(content: dict[str, Any], log_of: Callable[[str], DeltaLog]) -> Manifest:
    """A build had no fingerprint, so its id stands for one."""
    manifest = Manifest.model_validate(content | {"format_version": FORMAT_VERSION})
    if manifest.build is None:
        return manifest

    def read(name: str) -> ds.Dataset:
        return log_of(name).open(manifest.versions[name]).to_pyarrow_dataset()

    embedded = content.get("embedded", {})
    results = [Result(kind="vectors", model_id=model_id, **_made_on(build)) for model_id, build in embedded.items()]
    if "prediction" in manifest.versions:
        results += _risks(read, manifest.served_model)
    if "subtype_result" in manifest.versions:
        results += _subtypes(read)
    listed = read("model").to_table().to_pylist() if "model" in manifest.versions else []
    champions = {row["method"]: row["model_id"] for row in listed if row["alias"] == "champion"}
    on_this_build = {"phecode_map_hash": manifest.build.phecode_map_hash}
    cohorts = read("cohort_definition").to_table()[0].to_pylist() if "cohort_definition" in manifest.versions else []
    manifest = manifest.changed(data=manifest.build.build_id, champions=champions, stored_cohorts=tuple(cohorts))
    return manifest.with_results(
        one.model_copy(update=on_this_build) if manifest.is_current(one) else one for one in results
    )


def _made_on(build_id: str) -> dict[str, Any]:
    return {"job_id": build_id, "build_id": build_id, "data": build_id}


def _subtypes(read: Read) -> Iterator[Result]:
    rows = read("subtype_result").to_table(columns=["model_id", "build_id", "phecode"])
    for row in rows.group_by(["model_id", "build_id"], use_threads=False).aggregate([("phecode", "list")]).to_pylist():
        subjects = tuple(sorted(row["phecode_list"]))
        yield Result(kind="subtypes", model_id=row["model_id"], subjects=subjects, **_made_on(row["build_id"]))


def _risks(read: Read, served_model: str | None) -> Iterator[Result]:
    others = read("person").to_table(columns=["person_id"], filter=ds.field("split") != "test")["person_id"]
    asked_for = _distinct(read("prediction"), ds.field("person_id").isin(others))
    found, events = _distinct(read("prediction"), None), read("code_event")
    follows = {
        day: events.count_rows(ds.field("event_date") > day) <= _LATER_SHARE * events.count_rows()
        for day in {row[0] for row in found}
    }
    groups: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for row in sorted(found):
        groups[*row[:-1], row in asked_for].append(row[-1])
    # Oldest first, so that a target's latest risks displace those that followed the data before them.
    listed = Manifest()
    for (day, model_id, task, build_id, analysis_id, is_asked_for), targets in groups.items():
        result = Result(
            kind="risks",
            model_id=model_id,
            subjects=tuple(targets),
            task=task,
            index_date=day,
            follows_data=follows[day],
            fitted_by=analysis_id,
            is_scheduled=is_asked_for or model_id == served_model,
            **_made_on(build_id),
        )
        listed = listed.with_result(result)
    yield from listed.results


def _distinct(risks: ds.Dataset, where: ds.Expression | None) -> set[tuple[Any, ...]]:
    names = ["index_date", "model_id", "task", "build_id", "analysis_id", "target"]
    batches = (pa.table(batch).group_by(names).aggregate([]) for batch in risks.to_batches(columns=names, filter=where))
    return {tuple(row[name] for name in names) for batch in batches for row in batch.to_pylist()}
