"""How much of a site's coding a kit's model can read, and which known codes stand in for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.multisite.results.site_result import Row
from phevec.analytics.multisite.results.tables import COVERAGE, UNKNOWN_CODES
from phevec.code_spelling import DRUGS, LABS, is_local
from phevec.modeling.lineage import PHECODE
from phevec.modeling.model import Model
from phevec.modeling.serving.stand_ins import find_stand_ins
from phevec.modeling.vocabulary import Vocabulary
from phevec.warehouse.database import collect
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, outside

_MAX_EXTRA_UNKNOWN = 0.05
"""Stand-ins are used once the share of unknown events exceeds training's by this. Below it, they are rare codes."""
_MAX_CODES = 5_000_000
_CODES_LISTED = 50
_DRUGS_AND_TESTS = {f"{DRUGS}:": "drugs", f"{LABS}:": "tests"}


@dataclass(frozen=True)
class CodeCoverage:
    model: Model
    """With this site's phecode map and stand-ins."""
    codes: pd.DataFrame
    """Each `code` not ignored, with n_events, n_people, n_training (people) and what it is `read_as`."""

    @classmethod
    def of(cls, data: StudyData, model: Model) -> Self:
        codes, links, vocabulary = _code_counts(data, model.vocabulary.ignored), _phecode_links(data), model.vocabulary
        if vocabulary.reads_map:
            vocabulary = _with_phecode_groups(vocabulary, links)
        codes["read_as"] = codes["code"].map(vocabulary.reading)
        usual = model.training_profile.unknown_share if model.training_profile else 0
        if vocabulary.kind != "lineage" and 1 - _known_share(codes) > usual + _MAX_EXTRA_UNKNOWN:
            phecodes = _phecodes_by_code(links)
            # The map's codes too, since an imported model will meet codes that the site has not used yet.
            found = find_stand_ins(vocabulary, sorted({*codes["code"], *phecodes}), phecodes)
            vocabulary = replace(vocabulary, stand_ins={code: stand_in.code for code, stand_in in found.items()})
            through = codes["code"].map({code: stand_in.through for code, stand_in in found.items()})
            codes["read_as"] = codes["read_as"].where(through.isna(), through)
        # Restored, since an encoder keeps the vocabulary that it was made with.
        return cls(Model.from_files(replace(model, vocabulary=vocabulary).to_files()), codes)

    @property
    def share(self) -> float:
        """Of the site's events, those that the model can represent."""
        return _known_share(self.codes)

    def shortfall(self, minimum: float) -> str | None:
        """Why the model is of no use here, if it is not.

        Drugs and tests count only where the site or the model has nothing else. They often outnumber the diagnoses,
        and many sites have not mapped them.
        """
        prefixes = tuple(_DRUGS_AND_TESTS)
        judged, what = self.codes[~self.codes["code"].str.startswith(prefixes)], "events"
        if judged.empty or all(name.startswith(prefixes) for name in self.model.vocabulary.names[1:]):
            judged = self.codes
        elif len(judged) < len(self.codes):
            what = "events other than drugs and tests"
        if (share := _known_share(judged)) >= minimum:
            return None
        return (
            f"The model can represent only {share:.0%} of this site's {what}, directly or through a parent "
            f"or a phecode, and {minimum:.0%} is needed (setting multisite.min_coverage)."
        )

    def unread_kinds(self, minimum: float, disclosure: Disclosure) -> list[str]:
        """Notes on drugs and on tests, where the model reads under `minimum` of them."""
        return [
            f"The model can represent only {_known_share(own):.0%} of this site's {kind}, and may do worse for it. "
            "Only standard concepts carry over between sites."
            for prefix, kind in _DRUGS_AND_TESTS.items()
            for own in [self.codes[self.codes["code"].str.startswith(prefix)]]
            if disclosure.describes(own["n_people"].max()) and _known_share(own) < minimum
        ]

    def rows(self, disclosure: Disclosure) -> dict[Table, list[Row]]:
        codes, vocabulary = self.codes, self.codes["code"].str.replace(":.*", "", regex=True)
        is_common = disclosure.describes(codes["n_people"].groupby([vocabulary, codes["read_as"]]).transform("max"))
        named = codes.assign(vocabulary=vocabulary.where(is_common, "other"))
        shares = (named.groupby(list(COVERAGE.key))["n_events"].sum() / codes["n_events"].sum()).round(2)
        # A local drug or test is the site's own text or id, which tells another site nothing.
        listable = disclosure.describes(codes["n_people"]) & ~codes["code"].map(is_local).astype(bool)
        unknown = codes[(codes["read_as"] == "unknown") & listable]
        # Ordered by the rounded count, since an exact order would narrow it.
        unknown = unknown.assign(n_people=unknown["n_people"].map(disclosure.rounded_up))
        commonest = unknown.sort_values(["n_people", "code"], ascending=[False, True]).head(_CODES_LISTED)
        return {
            COVERAGE: shares[shares > 0].reset_index(name="share").to_dict("records"),
            UNKNOWN_CODES: commonest.astype({"n_people": str}).to_dict("records"),
        }


def unread_numbers(data: StudyData, model: Model, disclosure: Disclosure) -> list[str]:
    """Notes on the tests whose numbers the model reads, and which most people here have in no unit that it knows."""
    if not (known := list(model.encoder.tests)):
        return []
    found = data.sql(
        """SELECT test FROM (
          SELECT person_id, vocabulary_id || ':' || split_part(code, '.', 1) AS test,
            value IS NOT NULL AND list_contains({known}, test || '|' || coalesce(unit, '')) AS is_read
          FROM {code_event} WHERE vocabulary_id = {labs}
        ) WHERE list_contains({tests}, test) GROUP BY test
        HAVING count(DISTINCT person_id) >= {fewest}
          AND 2 * count(DISTINCT person_id) FILTER (is_read) < count(DISTINCT person_id) ORDER BY test""",
        known=known,
        tests=[name.rpartition("|")[0] for name in known],
        labs=LABS,
        fewest=disclosure.minimum,
    )
    tests = [test for (test,) in found.fetchall()]
    listed = ", ".join(
        f"{test} in unit {unit}" if unit else test
        for test, unit in (name.rsplit("|", 1) for name in known)
        if test in tests
    )
    return [
        f"The model reads the numbers of {listed}. Here they mostly have another unit or no number, and count as "
        "missing. Convert them in the CDM, and build."
    ] * bool(tests)


def _known_share(codes: pd.DataFrame) -> float:
    return float(codes["n_events"][codes["read_as"] != "unknown"].sum() / max(codes["n_events"].sum(), 1))


def _code_counts(data: StudyData, ignored: Sequence[str]) -> pd.DataFrame:
    counted = data.sql(
        """SELECT concat_ws(':', vocabulary_id, code) AS code, sum(n)::BIGINT AS n_events, count(*) AS n_people,
          count(*) FILTER (split = 'train') AS n_training
        FROM (SELECT person_id, vocabulary_id, code, count(*) AS n FROM {events} GROUP BY ALL)
        JOIN {person} USING (person_id) GROUP BY 1 ORDER BY 1""",
        events=data.read(CODE_EVENT).filter(outside(ignored)),
    )
    remedy = "Check that the CDM's source values are codes."
    return collect(counted, limit=_MAX_CODES, what="distinct codes", remedy=remedy).to_pandas()


def _phecode_links(data: StudyData) -> pd.DataFrame:
    """Each code's most specific phecodes come first."""
    return data.sql(
        """SELECT concat_ws(':', vocabulary_id, code) AS code, phecode, direct FROM {phecode_map}
        ORDER BY direct DESC, length(phecode) DESC, phecode, 1"""
    ).df()


def _phecodes_by_code(links: pd.DataFrame) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for code, phecode in zip(links["code"], links["phecode"], strict=True):
        found.setdefault(code, []).append(phecode)
    return found


def _with_phecode_groups(vocabulary: Vocabulary, links: pd.DataFrame) -> Vocabulary:
    """A kit carries no phecode map, so it reads the site's, which also covers the site's standard concepts."""
    tokens = links.assign(phecode=PHECODE + links["phecode"])[links["direct"] | (vocabulary.kind == "lineage")]
    return replace(vocabulary, groups=_phecodes_by_code(tokens[tokens["phecode"].isin(vocabulary.names)]))
