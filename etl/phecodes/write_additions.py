"""Write the tables in the folder `added`, from the official files of phecodes 1.2 and the ICD packages.

    python -m phevec.etl.phecodes.write_additions FOLDER_OF_OFFICIAL_FILES

Other pairs make another hash, which stored models and kits check: once released, they belong in a new edition.
"""

import argparse
import csv
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from phevec.etl.phecodes import additions, icd
from phevec.etl.phecodes.additions import CORRECTED, PUBLISHED
from phevec.etl.phecodes.corrections import corrections
from phevec.etl.phecodes.derivation import CodeMap, Derived, derive
from phevec.etl.phecodes.lists import read_list
from phevec.etl.phecodes.maps import PhecodeMap, load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.phecodes.shipped import FILES

_PAIRS = ("map", "vocabulary_id", "origin", "phecodes", "codes")
_DEFINITIONS = ("map", "phecode", "name", "category", "sex", "exclusions", "excluded_by")
_CODES_WIDTH = 2000


def write_additions(official_folder: Path, out: Path) -> None:
    maps = [str(official_folder / name) for name in ("phecode_icd9_rolled.csv", "phecode_map_v1_2_icd10_beta.csv")]
    official = load_map(
        PhecodeSettings.parse({"map": maps, "definitions": str(official_folder / "phecode_definitions1.2.csv")})
    )
    missing_rows: list[tuple[str, ...]] = []
    derived_rows: list[tuple[str, ...]] = []
    for name in FILES:
        shipped = load_map(PhecodeSettings.parse({"map": name, "edition": 1}))
        published = by_code(shipped)
        if name == "1.2":
            _write(out / additions.DEFINITIONS, _DEFINITIONS, _missing_definitions(official, shipped))
            for vocabulary, codes in by_code(official).items():
                known = published.setdefault(vocabulary, {})
                missing = {code: phecodes for code, phecodes in codes.items() if code not in known}
                missing_rows += _rows(name, vocabulary, {code: Derived(missing[code], PUBLISHED) for code in missing})
                known |= missing
        for vocabulary, found in completed(name, published).items():
            derived_rows += _rows(name, vocabulary, found)
    _write(out / additions.ICD9_HEADINGS, ("code", "name"), _icd9_headings(maps[0]))
    _write(out / additions.OFFICIAL, _PAIRS, missing_rows)
    _write(out / additions.DERIVED, _PAIRS, derived_rows)


def completed(name: str, published: Mapping[str, CodeMap]) -> dict[str, dict[str, Derived]]:
    """The corrected and the derived codes of a map, by vocabulary."""
    corrected = corrections(name, published)
    derived = derive({key: {**published[key], **corrected[key]} for key in published}, restored_phecodes(name))
    return {
        key: derived[key] | {code: Derived(phecodes, CORRECTED) for code, phecodes in corrected[key].items()}
        for key in published
    }


def restored_phecodes(name: str) -> frozenset[str]:
    return frozenset(additions.added_definitions(name))


def by_code(found: PhecodeMap) -> dict[str, dict[str, frozenset[str]]]:
    codes: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
    for link in found.links.select(["vocabulary_id", "code", "phecode"]).to_pylist():
        known = codes[link["vocabulary_id"]]
        known[link["code"]] = known.get(link["code"], frozenset()) | {link["phecode"]}
    return dict(codes)


def _missing_definitions(official: PhecodeMap, shipped: PhecodeMap) -> Iterator[tuple[str, ...]]:
    known, rows = set(shipped.phecodes["phecode"].to_pylist()), official.phecodes.to_pylist()
    for row in rows:
        if (phecode := row["phecode"]) not in known:
            # The shipped definitions leave a phecode out of its own range.
            exclusions = " ".join(other for other in row["exclusions"] if other != phecode)
            excluders = " ".join(
                one["phecode"] for one in rows if phecode in one["exclusions"] and one["phecode"] in known
            )
            yield shipped.name, phecode, row["name"], row["category"], row["sex"], exclusions, excluders


def _icd9_headings(path: str) -> list[tuple[str, str]]:
    """CMS's lists name only billable codes, and surveys record three digits."""
    rows = read_list(path, "phecodes.map", icd10="ICD10", prefer_phecodes=True).rows
    names = {row["icd9"]: row["icd9_string"] for row in rows if row["icd9_string"]}
    return sorted((code, name) for code, name in names.items() if code not in icd.billable("ICD9CM"))


def _rows(name: str, vocabulary: str, found: Mapping[str, Derived]) -> Iterator[tuple[str, ...]]:
    groups = defaultdict(list)
    for code, (phecodes, origin) in sorted(found.items()):
        groups[origin, " ".join(sorted(phecodes))].append(code)
    for group, codes in sorted(groups.items()):
        for some in textwrap.wrap(" ".join(codes), _CODES_WIDTH, break_on_hyphens=False):
            yield name, vocabulary, *group, some


def _write(path: Path, header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("official_folder", type=Path)
    write_additions(parser.parse_args().official_folder, Path(__file__).parent / "added")
