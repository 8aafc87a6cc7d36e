"""Every method, by name. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from phevec.errors import SettingsError

if TYPE_CHECKING:
    from phevec.modeling.method import Method

DEFAULT_METHOD = "three-stage"
"""Of a site file that names none. `phevec init` names timeline."""
PUBLISHED_METHODS = (
    "three-stage", "year-transformer", "behrt", "med-bert", "ehr-bert", "deep-patient", "lda", "doc2vec"
)  # fmt: skip
"""These read drugs and tests only where a site asks that every method does."""
NEURAL_METHODS = ("three-stage", "year-transformer", "timeline", "behrt", "med-bert", "ehr-bert", "deep-patient")
"""These train with PyTorch, on a GPU if there is one."""

METHODS = {
    "three-stage": "three_stage.settings:THREE_STAGE",
    "year-transformer": "three_stage.settings:YEAR_TRANSFORMER",
    "timeline": "timeline.settings:TIMELINE",
    "behrt": "bert.settings:BEHRT",
    "med-bert": "bert.settings:MED_BERT",
    "ehr-bert": "bert.settings:EHR_BERT",
    "deep-patient": "deep_patient.settings:DEEP_PATIENT",
    "lda": "lda:LDA",
    "doc2vec": "doc2vec:DOC2VEC",
    "svd": "svd:SVD",
    "nmf": "nmf:NMF",
    "indicators": "counts:INDICATORS",
    "counts": "counts:COUNTS",
    "tf-idf": "counts:TF_IDF",
    "boosting": "boosting:BOOSTING",
    "demographics": "demographics:DEMOGRAPHICS",
}


def require_method(name: str) -> None:
    if name not in METHODS:
        raise SettingsError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")


def method_named(name: str) -> "Method[Any]":
    require_method(name)
    return resolve_name(f"{__name__}.{METHODS[name]}")
