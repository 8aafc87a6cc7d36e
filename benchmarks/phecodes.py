"""How much the named maps cover, and how often derived pairs agree with published ones.

    python -m benchmarks.phecodes [NHDS_FOLDER]

For agreement, a seeded tenth of the published ICD-10-CM codes is hidden and derived from the rest.
"""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from phevec.etl.codes.forms import dotted
from phevec.etl.phecodes import icd
from phevec.etl.phecodes.derivation import derive
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.phecodes.write_additions import by_code, restored_phecodes

_NAMES = ("1.2", "X")
_VARIANTS = {"edition 1": {"edition": 1}, "published only": {"published_only": True}, "edition 2": {}}


def coverage(nhds: Path | None) -> Iterator[dict[str, str]]:
    diseases = {code for code in icd.billable("ICD10CM") if code < "S"}
    rows = pd.read_parquet(nhds / "condition_occurrence.parquet")["condition_source_value"] if nhds else pd.Series()
    counts = rows.value_counts().rename(lambda code: dotted("ICD9CM", code))
    for name in _NAMES:
        for variant, settings in _VARIANTS.items():
            known = by_code(load_map(PhecodeSettings.parse({"map": name, **settings})))
            lost = counts[~counts.index.isin(list(known["ICD9CM"]))].sum()
            unmapped = len(diseases - set(known["ICD10CM"]))
            yield {
                "Map": f"{name}, {variant}",
                f"Unmapped of {len(diseases):,} codes, A to R": f"{unmapped / len(diseases):.1%}",
                "Unmapped NHDS rows": f"{lost / counts.sum():.2%}" if nhds else "",
            }


def agreement(name: str, seed: int = 0, *, with_icd9: bool = True) -> pd.DataFrame:
    """One row per hidden code, with its numbers of derived pairs, of those that are published, and of published."""
    published = by_code(load_map(PhecodeSettings.parse({"map": name, "published_only": True})))
    truth = published["ICD10CM"]
    hidden = set(random.Random(seed).sample(sorted(truth), len(truth) // 10))
    rest = {code: phecodes for code, phecodes in truth.items() if code not in hidden}
    derived = derive(published | {"ICD10CM": rest} | ({} if with_icd9 else {"ICD9CM": {}}), restored_phecodes(name))[
        "ICD10CM"
    ]
    found = {code: derived.get(code, (frozenset(), "none")) for code in sorted(hidden)}
    rows = [(code, origin, len(own), len(own & truth[code]), len(truth[code])) for code, (own, origin) in found.items()]
    return pd.DataFrame(rows, columns=["code", "origin", "n_derived", "n_agreeing", "n_published"])


def _agreement_rows(name: str) -> Iterator[dict[str, str]]:
    codes = agreement(name)
    derived = codes[codes["n_derived"] > 0]
    # Most published pairs came from ICD-9 themselves, and a new code has no such equivalent.
    as_if_new = agreement(name, with_icd9=False).query("code < 'S'")
    groups = {"all": codes, "A to R": codes.query("code < 'S'"), "A to R, without ICD-9": as_if_new}
    for label, rows in [*groups.items(), *derived.groupby("origin")]:
        mapped = rows[rows["n_derived"] > 0]
        is_same = (mapped["n_derived"] == mapped["n_agreeing"]) & (mapped["n_derived"] == mapped["n_published"])
        yield {
            "Map": name,
            "Hidden codes": f"{len(rows):,}: {label}",
            "Derived": f"{len(mapped) / len(rows):.1%}",
            "Derived pairs that are published": f"{rows['n_agreeing'].sum() / rows['n_derived'].sum():.1%}",
            "Derived codes with the same phecodes": f"{is_same.mean():.1%}",
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nhds", nargs="?", type=Path)
    for table in (coverage(parser.parse_args().nhds), (row for name in _NAMES for row in _agreement_rows(name))):
        print(tabulate(list(table), "keys", "github", disable_numparse=True), end="\n\n")
