"""The model card of a kit, in Markdown."""

import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd
from tabulate import tabulate

from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import SiteResult

_USE = """\
## Use

For research: validating this model at another site with `phevec validate`, and embedding that site's patients with
`phevec import`. It is not a medical device, and no decision about a patient should rest on it. It learned from the
coding habits of one site, and from whoever received care there. Its risks are not calibrated for any other.
"""
_CONTENTS = """\
## Contents

| Files | Hold |
| --- | --- |
| `kit.json` | The format version, the phecode map's identity and the study settings |
| `model/` | Settings, vocabulary and weights |
| `probes/` | The weights of one logistic regression per target |
| `subtypes/` | One Gaussian mixture per disease |
| `reference/` | The figures above in full, which other sites' results are compared with |
| `SHA256SUMS` | Checksums, for `sha256sum -c` |

There is no row, id, date or vector of a person, and no code that fewer than {minimum} people have. Counts of people are
rounded up. The weights were learned from patients without differential privacy, so share the kit under a data use
agreement.
"""


def model_card(kit: Kit, reference: SiteResult) -> str:
    sections = [
        *_facts(kit, reference),
        _USE,
        *_figures(reference),
        _CONTENTS.format(minimum=kit.description.min_cell_size),
    ]
    return "\n".join(sections)


def _facts(kit: Kit, reference: SiteResult) -> Iterator[str]:
    description, vocabulary = kit.description, kit.model.vocabulary
    systems = Counter(name.partition(":")[0] for name in vocabulary.names[1:])
    yield f"# {_plain(description.model_id)}, from {_plain(description.site)}\n"
    facts = {
        "Method": f"{kit.model.method}, with vectors of {kit.model.encoder.dimension:,} numbers",
        "Site": f"{reference.about.n_people} {'synthetic ' * reference.about.synthetic}people with a code",
        "Build": kit.model.build.build_id,
        "Tokens": ", ".join(f"{count:,} of {system}" for system, count in systems.most_common()),
        "Events that it can represent there": f"{reference.about.coverage:.0%}",
        "Phecode map": f"{description.phecodes} ({description.phecode_map_hash[:8]})",
        "Probes": ", ".join(kit.probes) or "none",
        "Subtypes": ", ".join(kit.subtypes) or "none",
    }
    yield _grid(pd.DataFrame(facts.items(), columns=["Fact", "Value"]))


def _figures(reference: SiteResult) -> Iterator[str]:
    yield "## Figures at its own site\n"
    yield "Predictions and the model's own figures are of test people, whom no stage saw.\n"
    shown = {
        tables.PREDICTION_MEANS: ["task", "probe", "auroc", "auroc_se", "gain_over_counts", "calibration_slope"],
        tables.MODEL_FIGURES: tables.MODEL_FIGURES.names,
        tables.SUBTYPES: ["disease_name", "subtype", "label", "n_cases", "verdict"],
    }
    yield from (_grid(reference[table][columns]) for table, columns in shown.items() if len(reference[table]))
    yield from (f"{_plain(note)}\n" for note in reference.about.notes)


def _grid(rows: pd.DataFrame) -> str:
    cells = rows.map(lambda cell: "" if pd.isna(cell) else _plain(str(cell)))
    return tabulate(cells, list(rows.columns), "github", showindex=False, disable_numparse=True) + "\n"


def _plain(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
