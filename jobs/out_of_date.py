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
    for result in manifest.stale:
        replaced = manifest.cohorts_replaced_since(result.job_id)
        parts = [*result.only(replaced), *result.without(replaced)] if result.subjects else [result]
        found += [_judged(part, manifest) for part in parts if part.is_scheduled]
    return tuple(found)


def stale_listing(stale: tuple[OutOfDate, ...]) -> str:
    """Empty if there is nothing to say."""
    return "\n".join(["Out of date, and so not in the views:", *map(str, stale)]) if stale else ""


def _judged(result: Result, manifest: Manifest) -> OutOfDate:
    build, model = manifest.build, result.model_id
    if build and result.split and not result.split.holds_out(build.split):
        method = model.split("/")[0]
        reason = "the model was trained under another split, on people who are now test people"
        return OutOfDate(result, reason, (f"phevec train {method}", f"phevec promote {method}"))
    if result.kind == "vectors":
        return OutOfDate(
            result, f"the data has changed since build {result.build_id}", (f"phevec embed --model {model}",)
        )
    if manifest.cohorts_replaced_since(result.job_id).intersection(result.subjects):
        reason, needs_fit = "the cohort was replaced", True
    elif build and result.phecode_map_hash not in (None, build.phecode_map_hash):
        reason, needs_fit = "the phecode map has changed", True
    elif not result.build_id:
        reason, needs_fit = "the model has no probes for them", True
    else:
        reason, needs_fit = f"the data has changed since build {result.build_id}", False
    commands = _risk_commands(result, needs_fit) if result.kind == "risks" else _subtype_commands(result, needs_fit)
    return OutOfDate(result, reason, tuple(shlex.join(["phevec", *words, "--model", model]) for words in commands))


def _risk_commands(risks: Result, needs_fit: bool) -> Iterator[list[str]]:
    task = str(risks.task)
    if needs_fit:
        yield ["evaluate", task.removesuffix("-hidden")]
    targets = [f"--target={target}" for target in risks.subjects] if len(risks.subjects) <= _NAMED else []
    yield ["predict", task, *targets, *([] if risks.follows_data else [f"--index-date={risks.index_date}"])]


def _subtype_commands(subtypes: Result, needs_fit: bool) -> Iterator[list[str]]:
    diseases = subtypes.subjects if len(subtypes.subjects) <= _NAMED else ["--all"]
    yield ["subtypes", *diseases, *([] if needs_fit else ["--assign"])]
