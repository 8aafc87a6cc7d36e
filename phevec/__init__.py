"""Patient embeddings for an OMOP warehouse. Each command is a function here, imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phevec import errors

if TYPE_CHECKING:
    from phevec.jobs.build import build
    from phevec.jobs.check import check
    from phevec.jobs.cohort import cohort
    from phevec.jobs.demo import demo
    from phevec.jobs.embed import embed
    from phevec.jobs.evaluate import evaluate
    from phevec.jobs.explain import explain
    from phevec.jobs.export import export
    from phevec.jobs.forget import forget
    from phevec.jobs.import_kit import import_kit
    from phevec.jobs.init import init
    from phevec.jobs.leave_out import leave_out
    from phevec.jobs.pool import pool
    from phevec.jobs.predict import predict
    from phevec.jobs.promote import promote, rollback
    from phevec.jobs.prune import prune
    from phevec.jobs.push import push
    from phevec.jobs.refresh import refresh
    from phevec.jobs.register import register
    from phevec.jobs.run import run
    from phevec.jobs.site import load_site
    from phevec.jobs.sql import attach, sql
    from phevec.jobs.status import status
    from phevec.jobs.subtypes import subtypes
    from phevec.jobs.synth import synth
    from phevec.jobs.train import train
    from phevec.jobs.upgrade_map import upgrade_map
    from phevec.jobs.validate import validate

__all__ = [
    "attach",
    "build",
    "check",
    "cohort",
    "demo",
    "embed",
    "errors",
    "evaluate",
    "explain",
    "export",
    "forget",
    "import_kit",
    "init",
    "leave_out",
    "load_site",
    "pool",
    "predict",
    "promote",
    "prune",
    "push",
    "refresh",
    "register",
    "rollback",
    "run",
    "sql",
    "status",
    "subtypes",
    "synth",
    "train",
    "upgrade_map",
    "validate",
]

_MODULES = {
    "attach": "query",
    "sql": "query",
    "load_site": "site",
    "rollback": "promote",
    **{name: f"multisite.{name}" for name in ("export", "import_kit", "leave_out", "pool", "validate")},
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'phevec' has no attribute {name!r}")
    return getattr(import_module(f"phevec.jobs.{_MODULES.get(name, name)}"), name)
