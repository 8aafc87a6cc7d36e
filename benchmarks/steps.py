"""Every command and Python function, in an order in which each finds what it reads."""

import shlex
from collections.abc import Collection, Mapping
from typing import NamedTuple

QUERIES = {
    "SELECT 1": "SELECT 1",
    "a view": "SELECT * FROM phecode_coverage",
    "phecode_status": "SELECT status, count(*) FROM phecode_status WHERE phecode = '{phecode}' GROUP BY ALL",
    "similar_patients": "SELECT * FROM similar_patients({person}, top => 10)",
    "similar_codes": "SELECT * FROM similar_codes('{vocabulary}', '{code}')",
    "look_alikes": "SELECT * FROM look_alikes(1, top => 100)",
    "matched_controls": "SELECT * FROM matched_controls(1, ratio => 4)",
}
# Training takes a set number of steps whatever the input, and the rows `year` and `stream` time those.
_SHORT = "--set preset=demo --set methods.timeline.steps=100"
_NO_COMMAND = ("load_site", "attach")


class Step(NamedTuple):
    line: str
    """What follows `phevec`, or the name of a function that has no command."""
    after: str | None = None
    """The step whose result it reads."""

    @property
    def has_command(self) -> bool:
        return self.line not in _NO_COMMAND

    def arguments(self, values: Mapping[str, object]) -> list[str]:
        return [word.format_map(values) for word in shlex.split(self.line)]


STEPS = {
    "synth": Step("synth {site}/synthetic --persons {people}"),
    "init": Step(f"init {{site}} --cdm {{cdm}} {_SHORT} --set results.jdbc_url=jdbc:duckdb:results.duckdb"),
    "load_site": Step("load_site", "init"),
    "check": Step("check", "init"),
    "build": Step("build", "init"),
    "train": Step("train", "build"),
    "embed": Step("embed", "train"),
    "status": Step("status", "embed"),
    "cohort": Step("cohort 1 --template phecode_cases --param phecode={phecode} --param min_dates=1", "embed"),
    **{
        f"sql {name}": Step(f'sql "{query}"', "cohort" if "(1," in query else "embed")
        for name, query in QUERIES.items()
    },
    "attach": Step("attach", "embed"),
    "register": Step("register", "embed"),
    "refresh": Step("refresh", "embed"),
    "explain": Step("explain {person}", "embed"),
    "encode": Step("encode --cohort 1 --out {site}/entries.parquet", "cohort"),
    "review": Step("review --cohort 1 --sample 50", "cohort"),
    "push": Step("push --cohort 1 --embeddings", "cohort"),
    "evaluate": Step("evaluate {task}", "train"),
    "evaluate similarity": Step("evaluate similarity", "train"),
    "export": Step("export {site}/kit.zip", "evaluate"),
    "validate": Step("validate {site}/kit.zip --task {task} --out {site}/validated", "export"),
    "pool": Step("pool {site}/validated --out {site}/pooled.html", "validate"),
    "leave-out": Step("leave-out {care_site} --task {task} --out {site}/left-out", "build"),
    "run": Step("run", "embed"),
    "promote": Step("promote", "run"),
    "rollback": Step("rollback", "promote"),
    "predict": Step("predict {task}", "evaluate"),
    "study": Step("study risk --target 1 --outcome {outcome} --days 180", "cohort"),
    "subtypes": Step("subtypes {phecode}", "train"),
    "package": Step("package", "predict"),
    "export-meds": Step("export-meds {site}/meds", "build"),
    "import": Step("import {site}/kit.zip", "export"),
    "import-vectors": Step("import-vectors {site}/entries.parquet --name outside", "encode"),
    "upgrade-map": Step("upgrade-map", "embed"),
    "forget": Step("forget {person}", "embed"),
    "prune": Step("prune --keep-days 0", "embed"),
    "demo": Step("demo {site}/demo"),
}


def matching(names: Collection[str]) -> list[str]:
    """A command's name stands for all of its steps."""
    return [name for name in STEPS if name in names or name.partition(" ")[0] in names]


def with_earlier(names: Collection[str]) -> list[str]:
    """The steps, and those whose results they read, in order."""
    needed = set(names)
    for name, step in reversed(STEPS.items()):
        if name in needed and step.after:
            needed.add(step.after)
    return [name for name in STEPS if name in needed]
