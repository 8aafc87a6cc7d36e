"""What is out of date, why, and the commands that renew it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from phevec.warehouse.manifest import Manifest
from phevec.warehouse.results import Result

_NAMED = 10


@dataclass(frozen=True)
class OutOfDate:
    result: Result
    reason: str
    commands: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join([f"  {describe(self.result)}: {self.reason}.", *(f"    {text}" for text in self.commands)])


def describe(result: Result) -> str:
    subjects = result.subjects
    about = (
        f"{len(subjects):,} {'targets' if result.task else 'diseases'}"
        if len(subjects) > _NAMED
        else ", ".join(subjects)
    )
    if result.kind == "risks":
        return f"Risks of {about} ({result.task} at {result.index_date}) from {result.model_id}"
    return f"Subtypes of {about} from {result.model_id}" if subjects else f"Vectors from {result.model_id}"


def out_of_date(manifest: Manifest) -> tuple[OutOfDate, ...]:
    found = []
    for result in (result for result in manifest.stale if result.is_scheduled):
        taken_over = manifest.taken_over(result)
        replaced = manifest.cohorts_replaced_since(result.job_id) - taken_over
        if result.subjects:
            retired, owed = result.only(taken_over), [*result.only(replaced), *result.without(replaced | taken_over)]
        else:
            retired, owed = ([result], []) if manifest.successor_of(result) else ([], [result])
        found += [_judged(part, manifest) for part in owed]
        found += [OutOfDate(part, f"{manifest.successor_of(result)} has taken over", ()) for part in retired]
    return tuple(sorted(found, key=lambda stale: not stale.commands))


def stale_listing(stale: tuple[OutOfDate, ...]) -> str:
    """Empty if there is nothing to say."""
    return "\n".join(["Out of date, and so not in the views:", *map(str, stale)]) if stale else ""


def entry_vectors_notice(manifest: Manifest) -> str:
    """Empty if there is nothing to say."""
    if not (cohorts := manifest.cohorts_without_vectors):
        return ""
    named = f"{len(cohorts):,} cohorts" if len(cohorts) > _NAMED else f"cohort {', '.join(map(str, cohorts))}"
    return f"There are no vectors at entry for {named} yet. Run `phevec refresh` or `phevec embed`."


def _judged(result: Result, manifest: Manifest) -> OutOfDate:
    build, model = manifest.build, result.model_id
    successor = manifest.successor_of(result)
    reason, needs_fit = f"the data has changed since build {result.build_id}", True
    if build and result.split and not result.split.holds_out(build.split):
        reason = "the model was trained under another split, on people who are now test people"
        if successor is None:
            return OutOfDate(result, reason, (f"phevec train {result.method}", f"phevec promote {result.method}"))
    elif result.kind == "vectors":
        return OutOfDate(result, reason, (f"phevec embed --model {model}",))
    elif manifest.cohorts_replaced_since(result.job_id).intersection(result.subjects):
        reason = "the cohort was replaced"
    elif manifest.redefined_since(result.fitted_by or result.job_id, result.cohorts):
        reason = "a cohort of the study was replaced by other people"
    elif build and result.phecode_map_hash not in (None, build.phecode_map_hash):
        reason = "the phecode map has changed"
    elif not result.build_id:
        reason = "the model has no probes for them"
    elif any(manifest.cohorts.get(number, "") > result.job_id for number in result.cohorts):
        reason, needs_fit = "a cohort of the study has new entries", False
    elif len(result.subjects) > _NAMED:
        return OutOfDate(
            result, reason, (f"phevec refresh{f' --as-of {build.as_of}' if build and build.as_of else ''}",)
        )
    else:
        needs_fit = False
    model = (successor or model) if needs_fit else model
    commands = _risk_commands(result, needs_fit) if result.kind == "risks" else _subtype_commands(result, needs_fit)
    return OutOfDate(result, reason, tuple(shlex.join(["phevec", *words, "--model", model]) for words in commands))


def _risk_commands(risks: Result, needs_fit: bool) -> Iterator[list[str]]:
    task = str(risks.task)
    if needs_fit:
        yield ["study", task] if risks.cohorts else ["evaluate", task.removesuffix("-hidden")]
    targets = [f"--target={target}" for target in risks.subjects] if len(risks.subjects) <= _NAMED else []
    yield ["predict", task, *targets, *([] if risks.follows_data else [f"--index-date={risks.index_date}"])]


def _subtype_commands(subtypes: Result, needs_fit: bool) -> Iterator[list[str]]:
    diseases = subtypes.subjects if len(subtypes.subjects) <= _NAMED else ["--all"]
    yield ["subtypes", *diseases, *([] if needs_fit else ["--assign"])]
