"""Fit a kit's model to a site's coding: which codes it knows, and what stands in for the rest."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
from pyspark.sql import functions as F

from phevec.analytics.evaluation.tasks.source import Source
from phevec.analytics.multisite.coverage import share_read
from phevec.analytics.multisite.tables import READINGS
from phevec.driver import collect
from phevec.modeling.lineage import PHECODE
from phevec.modeling.model import Model
from phevec.modeling.serving.stand_ins import find_stand_ins
from phevec.modeling.vocabulary import Vocabulary
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PHECODE_MAP

# Within this of the model's own site, unknown codes are the rare ones that training met as unknown too.
_USUAL_EXCESS = 0.05
_MAX_CODES = 5_000_000
_CODE = "concat_ws(':', vocabulary_id, code)"


@dataclass(frozen=True)
class Coding:
    model: Model
    """Ready for this site's codes."""
    codes: pd.DataFrame
    """Each `code` of the site, with n_events, n_people, n_training (people) and what it is `read_as`."""

    @classmethod
    def of(cls, source: Source, model: Model) -> Self:
        codes, links, vocabulary = _codes(source), _links(source), model.vocabulary
        if vocabulary.reads_map:
            vocabulary = _with_phecode_groups(vocabulary, links)
        codes["read_as"] = codes["code"].map(vocabulary.reading)
        usual = model.training_profile.unknown_share if model.training_profile else 0
        if vocabulary.kind != "lineage" and share_read(codes, "unknown") > usual + _USUAL_EXCESS:
            phecodes = _lists(links)
            # The map's codes too, since an imported model will meet codes that the site has not used yet.
            found = find_stand_ins(vocabulary, sorted({*codes["code"], *phecodes}), phecodes)
            vocabulary = replace(vocabulary, stand_ins={code: stand_in.code for code, stand_in in found.items()})
            through = codes["code"].map({code: stand_in.through for code, stand_in in found.items()})
            codes["read_as"] = codes["read_as"].where(through.isna(), through)
        return cls(replace(model, vocabulary=vocabulary), codes)

    @property
    def coverage(self) -> float:
        return share_read(self.codes, *(reading for reading in READINGS if reading != "unknown"))

    def shortfall(self, minimum: float) -> str | None:
        """Why the model is of no use here, if it is not."""
        if self.coverage >= minimum:
            return None
        return (
            f"The model can represent only {self.coverage:.0%} of this site's events, directly or through a parent "
            f"or a phecode, and {minimum:.0%} is needed (setting multisite.min_coverage)."
        )


def _codes(source: Source) -> pd.DataFrame:
    held = source.read(CODE_EVENT).groupBy("person_id", F.expr(_CODE).alias("code")).count()
    counted = (
        held.join(source.read(PERSON), "person_id")
        .groupBy("code")
        .agg(
            F.sum("count").alias("n_events"),
            F.count("*").alias("n_people"),
            F.count_if(F.col("split") == "train").alias("n_training"),
        )
    )
    remedy = "Check that the CDM's source values are codes."
    return collect(counted, limit=_MAX_CODES, what="distinct codes", remedy=remedy).sort_by("code").to_pandas()


def _links(source: Source) -> pd.DataFrame:
    """Each code's most specific phecodes come first."""
    links = source.read(PHECODE_MAP).select(F.expr(_CODE).alias("code"), "phecode", "direct").toArrow().to_pandas()
    ranked = links.assign(detail=links["phecode"].str.len())
    return ranked.sort_values(["direct", "detail", "phecode"], ascending=[False, False, True])


def _lists(links: pd.DataFrame) -> dict[str, list[str]]:
    found = defaultdict(list)
    for code, phecode in zip(links["code"], links["phecode"], strict=True):
        found[code].append(phecode)
    return dict(found)


def _with_phecode_groups(vocabulary: Vocabulary, links: pd.DataFrame) -> Vocabulary:
    """A kit carries no map, and the site's own also covers its standard concepts."""
    tokens = links.assign(phecode=PHECODE + links["phecode"])[links["direct"] | (vocabulary.kind == "lineage")]
    return replace(vocabulary, groups=_lists(tokens[tokens["phecode"].isin(vocabulary.names)]))
