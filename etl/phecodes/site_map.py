"""The edition of the phecode map that a site is on, and what an earlier one misses."""

import textwrap
from typing import TYPE_CHECKING

from phevec.etl.phecodes.additions import DERIVED, OFFICIAL, added_definitions, additions
from phevec.etl.phecodes.editions import BY_HASH, LATEST
from phevec.etl.settings import EtlSettings
from phevec.warehouse.manifest import Build

if TYPE_CHECKING:
    import pandas as pd

    from phevec.etl.phecodes.maps import PhecodeMap

_SHOWN = 10
_EXAMPLES = {
    "ICD10CM:I21.9": "heart attack",
    "ICD10CM:M54.50": "low back pain",
    "ICD10CM:G20.A1": "Parkinson's disease",
    "ICD10CM:E66.811": "obesity",
    "ICD9CM:564.00": "constipation",
}


def site_map(site: EtlSettings, build: Build | None) -> "PhecodeMap":
    """In the edition of the published `build`, unless the settings name one."""
    # Imported here, since `status` needs only the notice below, and no pandas.
    from phevec.etl.phecodes.maps import load_map

    return load_map(site.phecodes.keeping(build.phecode_map_hash) if build else site.phecodes, site.cdm.icd10)


def map_notice(site: EtlSettings, build: Build | None, codes: "pd.DataFrame | None" = None) -> str:
    """What the build's edition misses, or nothing if it is the latest. It needs no Spark.

    With the site's `codes`, as in `DerivedTables.codes`, it also says which of them the latest edition would map.
    """
    edition = BY_HASH.get(build.phecode_map_hash) if build else None
    if edition is None or edition.number == LATEST:
        return ""
    tables = (OFFICIAL,) if site.phecodes.published_only else (OFFICIAL, DERIVED)
    added = [one for table in tables for one in additions(table, edition.map)]
    missed = {f"{one.vocabulary_id}:{code}" for one in added for code in one.codes}
    if not missed:
        return ""
    examples = ", ".join(f"{code.partition(':')[2]} ({name})" for code, name in _EXAMPLES.items() if code in missed)
    n_phecodes = len(added_definitions(edition.map))
    sentences = [
        f"This site is on edition {edition.number} of the phecode map {edition.map}, which misses or mistakes "
        f"{len(missed):,} codes" + (f", such as {examples}." if examples else "."),
        f"It lacks {n_phecodes} whole phecodes." if n_phecodes else "",
        "Remove the setting phecodes.edition, and then" if site.phecodes.edition else "",
        f"`phevec upgrade-map` moves it to edition {LATEST}: that rebuilds and retrains.",
    ]
    text = textwrap.fill(" ".join(filter(None, sentences)), 100, break_on_hyphens=False)
    return text if codes is None else "\n".join(filter(None, [text, _own_codes(codes, missed, site.min_cell_size)]))


def _own_codes(codes: "pd.DataFrame", missed: set[str], min_cell_size: int) -> str:
    from phevec.etl.build.listings import code_listing, hidden

    named = codes.assign(token=codes["vocabulary_id"] + ":" + codes["code"])
    own = named[named["token"].isin(missed) & ~named["mapped"]]
    if own.empty:
        return ""
    common = own[own["n_people"] >= min_cell_size].sort_values(["n_people", "token"], ascending=[False, True])
    commonest = {row.token: row.n_people for row in common.head(_SHOWN).itertuples()}
    total = f"Events here that would gain a phecode: {hidden(int(own['n_events'].sum()), min_cell_size)}."
    return "\n".join(filter(None, [total, code_listing("Their commonest codes (people)", commonest)]))
