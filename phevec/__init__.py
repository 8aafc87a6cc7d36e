"""Patient embeddings for an OMOP warehouse. Each module of jobs/ gives a function here, imported on first use."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

from phevec import errors as errors

if TYPE_CHECKING:
    from phevec.jobs.attach import attach as attach
    from phevec.jobs.build import build as build
    from phevec.jobs.check import check as check
    from phevec.jobs.cohort import cohort as cohort
    from phevec.jobs.demo import demo as demo
    from phevec.jobs.embed import embed as embed
    from phevec.jobs.encode import encode as encode
    from phevec.jobs.evaluate import evaluate as evaluate
    from phevec.jobs.explain import explain as explain
    from phevec.jobs.export import export as export
    from phevec.jobs.export_meds import export_meds as export_meds
    from phevec.jobs.forget import forget as forget
    from phevec.jobs.import_kit import import_kit as import_kit
    from phevec.jobs.import_vectors import import_vectors as import_vectors
    from phevec.jobs.init import init as init
    from phevec.jobs.leave_out import leave_out as leave_out
    from phevec.jobs.package import package as package
    from phevec.jobs.pool import pool as pool
    from phevec.jobs.predict import predict as predict
    from phevec.jobs.promote import promote as promote
    from phevec.jobs.prune import prune as prune
    from phevec.jobs.push import push as push
    from phevec.jobs.refresh import refresh as refresh
    from phevec.jobs.register import register as register
    from phevec.jobs.review import review as review
    from phevec.jobs.rollback import rollback as rollback
    from phevec.jobs.run import run as run
    from phevec.jobs.site import load_site as load_site
    from phevec.jobs.sql import sql as sql
    from phevec.jobs.status import status as status
    from phevec.jobs.study import study as study
    from phevec.jobs.subtypes import subtypes as subtypes
    from phevec.jobs.synth import synth as synth
    from phevec.jobs.train import train as train
    from phevec.jobs.upgrade_map import upgrade_map as upgrade_map
    from phevec.jobs.validate import validate as validate

__version__ = "0.2.0"

_MODULES = {found.name: found.name for found in iter_modules([f"{__path__[0]}/jobs"]) if not found.ispkg}
if not _MODULES:
    raise ImportError(
        f"{__path__[0]}/jobs should be a link, and this checkout was made without links. Install it with "
        "`pip install .` and work in another folder, or clone it with `git clone -c core.symlinks=true`."
    )
_MODULES["load_site"] = _MODULES.pop("site")
del _MODULES["context"]
__all__ = sorted([*_MODULES, "errors"])


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'phevec' has no attribute {name!r}")
    return getattr(import_module(f"phevec.jobs.{_MODULES[name]}"), name)
