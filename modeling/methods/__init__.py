"""Every method, by name. Each is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phevec.errors import SettingsError

if TYPE_CHECKING:
    from phevec.modeling.method import Method

DEFAULT_METHOD = "three-stage"

METHODS = {
    "three-stage": "three_stage:THREE_STAGE",
    "year-transformer": "three_stage:YEAR_TRANSFORMER",
    "timeline": "timeline.method:TIMELINE",
    "behrt": "bert.method:BEHRT",
    "med-bert": "bert.method:MED_BERT",
    "ehr-bert": "bert.method:EHR_BERT",
    "deep-patient": "deep_patient.method:DEEP_PATIENT",
    "lda": "lda:LDA",
    "doc2vec": "doc2vec:DOC2VEC",
    "svd": "svd:SVD",
    "nmf": "nmf:NMF",
    "indicators": "counts:INDICATORS",
    "counts": "counts:COUNTS",
    "demographics": "demographics:DEMOGRAPHICS",
}


def method_named(name: str) -> "Method[Any]":
    if name not in METHODS:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    module, attribute = METHODS[name].split(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
