"""The phecode map and the category list that the settings ask for, as the rows of their tables."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phevec.errors import SettingsError
from phevec.etl.phecodes.additions import (
    CORRECTED,
    DERIVED,
    OFFICIAL,
    PUBLISHED,
    added_definitions,
    additions,
    excluded_by,
)
from phevec.etl.phecodes.definitions import PhecodeDefinition, ancestors, family, finest
from phevec.etl.phecodes.editions import LATEST
from phevec.etl.phecodes.lists import defined, read_definitions, read_list
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.phecodes.shipped import FILES, shipped_map

_LINK = ["vocabulary_id", "code", "phecode"]
_CORRECTED_SEXES = {"GU_603.6": "male"}  # Scrotal pain
_PHECODE_SCHEMA = pa.schema(
    dict.fromkeys(("phecode", "name", "category", "sex", "family"), pa.string()) | {"exclusions": pa.list_(pa.string())}
)


@dataclass(frozen=True)
class PhecodeMap:
    name: str
    phecodes: pa.Table
    links: pa.Table
    """vocabulary_id, code, phecode, direct and origin, after rollup."""
    hash: str
    """Of the links, so the same for the same map in any file."""
    edition: int | None = None
    """Of a named map."""
    derives: bool = False
    """Whether a site's codes that are newer or longer than the map's take their parent's phecodes."""

    @property
    def vocabularies(self) -> list[str]:
        return self.links["vocabulary_id"].unique().to_pylist()


def load_map(settings: PhecodeSettings, icd10: str = "ICD10CM") -> PhecodeMap:
    paths = (settings.map,) if isinstance(settings.map, str) else settings.map
    if not paths:
        raise SettingsError("Bad setting phecodes.map: name 1.2, X, X-WHO or at least one file.")
    edition = (settings.edition or LATEST) if paths[0] in FILES else None
    derives = edition is not None and edition > 1 and not settings.published_only
    if edition is None:
        links, definitions = _from_files(paths, settings.definitions, icd10)
    else:
        links, definitions = shipped_map(paths[0])
    links = (links if "direct" in links else _with_direct(links)).assign(origin=PUBLISHED)
    if edition is not None:
        if edition > 1:
            links, definitions = _with_additions(paths[0], links, definitions, derives)
        if settings.definitions:
            definitions = defined(read_definitions(settings.definitions), definitions, list(definitions))
    table = _distinct(links)
    present = set(table["phecode"].unique().to_pylist())
    rows = []
    for phecode in sorted(present):
        about = definitions.get(phecode, PhecodeDefinition(phecode))
        exclusions = [other for other in about.exclusions if other in present]
        values = (phecode, about.name, about.category, about.sex, family(phecode), exclusions)
        rows.append(dict(zip(_PHECODE_SCHEMA.names, values, strict=True)))
    text = "\n".join(pc.binary_join_element_wise(*table.select(_LINK).columns, "\t").to_pylist())
    return PhecodeMap(
        " + ".join(Path(path).name for path in paths),
        pa.Table.from_pylist(rows, _PHECODE_SCHEMA),
        table,
        hashlib.sha256(text.encode()).hexdigest(),
        edition,
        derives,
    )


def load_categories(settings: PhecodeSettings, icd10: str = "ICD10CM") -> pa.Table:
    """The rows of category_map."""
    schema = pa.schema(dict.fromkeys(("vocabulary_id", "code", "category"), pa.string()))
    if settings.categories is None:
        return schema.empty_table()
    links = read_list(settings.categories, "phecodes.categories", icd10=icd10, prefer_phecodes=False).links
    return pa.Table.from_pylist([dict(zip(schema.names, link, strict=True)) for link in sorted(set(links))], schema)


def _with_additions(
    name: str, links: pd.DataFrame, definitions: dict[str, PhecodeDefinition], derives: bool
) -> tuple[pd.DataFrame, dict[str, PhecodeDefinition]]:
    added = additions(OFFICIAL, name) + (additions(DERIVED, name) if derives else [])
    rows = []
    for one in added:
        direct = finest(one.phecodes)
        rows += [(one.vocabulary_id, code, to, to in direct, one.origin) for to in one.phecodes for code in one.codes]
    links = pd.concat([links, pd.DataFrame(rows, columns=links.columns).astype({"direct": bool})], ignore_index=True)
    for vocabulary, codes in links[links["origin"] == CORRECTED].groupby("vocabulary_id")["code"]:
        is_corrected = (links["vocabulary_id"] == vocabulary) & links["code"].isin(codes)
        links = links[~is_corrected | (links["origin"] == CORRECTED)]
    definitions = definitions | added_definitions(name)
    for phecode, others in excluded_by(name).items():
        for other in others:
            exclusions = tuple(sorted((*definitions[other].exclusions, phecode)))
            definitions[other] = replace(definitions[other], exclusions=exclusions)
    for phecode in definitions.keys() & _CORRECTED_SEXES if derives else ():
        definitions[phecode] = replace(definitions[phecode], sex=_CORRECTED_SEXES[phecode])
    return links, definitions


def _distinct(links: pd.DataFrame) -> pa.Table:
    """In the order that the hash needs."""
    rows = pa.Table.from_pandas(links, preserve_index=False).group_by([*_LINK, "origin"]).aggregate([("direct", "any")])
    rows = rows.rename_columns({"direct_any": "direct"}).select([*_LINK, "direct", "origin"])
    return rows.sort_by([(name, "ascending") for name in _LINK]).combine_chunks()


def _from_files(
    paths: tuple[str, ...], definitions_file: str | None, icd10: str
) -> tuple[pd.DataFrame, dict[str, PhecodeDefinition]]:
    lists = [read_list(path, "phecodes.map", icd10=icd10, prefer_phecodes=True) for path in paths]
    own = [link for found in lists if not found.are_phecodes for link in found.links]
    official = [link for found in lists if found.are_phecodes for link in found.links]
    definitions: dict[str, PhecodeDefinition] = {}
    if official:
        # A map file does not say whom a phecode applies to, and leaving that out would make men controls for pregnancy.
        definitions = shipped_map("X" if "_" in official[0][2] else "1.2")[1]
        phecodes = {*definitions, *(phecode for _, _, phecode in official)}
        sources = [found.rows for found in lists if found.are_phecodes]
        for rows in [*sources, *([read_definitions(definitions_file)] if definitions_file else [])]:
            definitions = defined(rows, definitions, phecodes)
    rolled = [(vocabulary, code, to) for vocabulary, code, phecode in official for to in _rollup(phecode, definitions)]
    return pd.DataFrame(rolled + own, columns=_LINK), definitions


def _rollup(phecode: str, definitions: dict[str, PhecodeDefinition]) -> list[str]:
    """The phecode and its ancestors, up to the first that its definition says does not roll up."""
    line = [phecode]
    for parent in ancestors(phecode):
        if line[-1] in definitions and not definitions[line[-1]].rolls_up:
            break
        if parent in definitions:
            line.append(parent)
    return line


def _with_direct(links: pd.DataFrame) -> pd.DataFrame:
    """Where a map does not say, a link is direct unless the code also has one of the phecode's descendants."""
    above = {phecode: ancestors(phecode) for phecode in set(links["phecode"])}
    rows = list(links[_LINK].itertuples(index=False, name=None))
    implied = {(vocabulary, code, parent) for vocabulary, code, phecode in rows for parent in above[phecode]}
    return links.assign(direct=[row not in implied for row in rows])
