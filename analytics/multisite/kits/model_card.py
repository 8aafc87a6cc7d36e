"""The model card of a kit, in Markdown."""

import re
from collections import Counter
from collections.abc import Iterator

import pandas as pd
from tabulate import tabulate

from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.studies import LocalCohorts, in_words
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
| `kit.json` | The format version, the phecode map's identity, the settings of tasks, and the cohorts' names |
| `model/` | Settings, vocabulary and weights |
| `probes/` | For each target, a logistic regression or boosted trees; for each study, its question and hazards |
| `subtypes/` | One Gaussian mixture per disease |
| `reference/` | The figures above in full, which other sites' results are compared with |
| `SHA256SUMS` | Checksums, for `sha256sum -c` |

There is no row, id, date or vector of a person, and no code that fewer than {minimum} people have. Counts of people are
rounded up. The weights were learned from patients without differential privacy, so share the kit under a data use
agreement.
"""
_STUDY_COLUMNS = [
    *("target_name", "n_cases", "auroc", "auroc_se", "gain_over_counts", "gain_over_demographics"),
    *("calibration_slope", "predicted_risk", "observed_risk"),
]


def model_card(kit: Kit, reference: SiteResult) -> str:
    sections = [
        *_facts(kit, reference),
        _USE,
        *_figures(kit, reference),
        *_studies(kit, reference),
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
        "Probes": ", ".join(name for name in kit.probes if name not in kit.questions) or "none",
        "Studies": ", ".join(kit.questions) or "none",
        "Subtypes": ", ".join(kit.subtypes) or "none",
    }
    yield _grid(pd.DataFrame(facts.items(), columns=["Fact", "Value"]))


def _figures(kit: Kit, reference: SiteResult) -> Iterator[str]:
    yield "## Figures at its own site\n"
    yield "Predictions and the model's own figures are of test people, whom no stage saw.\n"
    shown = {
        tables.PREDICTION_MEANS: ["task", "probe", "auroc", "auroc_se", "gain_over_counts", "calibration_slope"],
        tables.MODEL_FIGURES: tables.MODEL_FIGURES.names,
        tables.SUBTYPES: ["disease_name", "subtype", "label", "n_cases", "verdict"],
    }
    for table, columns in shown.items():
        rows = reference[table]
        if len(rows := rows[~rows["task"].isin(list(kit.questions))] if "task" in rows else rows):
            yield _grid(rows[columns])
    yield from (f"{_plain(note)}\n" for note in reference.about.notes)


def _studies(kit: Kit, reference: SiteResult) -> Iterator[str]:
    cohorts, figures = kit.description.cohorts, reference[tables.PREDICTION]
    for name, question in kit.questions.items():
        yield f"## Study {name}\n"
        yield f"{_plain(in_words(question, cohorts))}\n"
        options = LocalCohorts(cohorts, {}).options(question)
        yield f"To run it, make cohorts like these and add `{options}` to `phevec validate` or `phevec import`.\n"
        for number in dict.fromkeys(question.cohorts):
            role = "the target" if number == question.target else "an outcome"
            yield f"- Cohort {number}, {role}: {_plain(str(cohorts[number]))}. {cohorts[number].advice}"
        tested = "" if question.test_after is None else f" who entered after {question.test_after}"
        yield f"\nOn its own test people{tested}, under censoring and with death as a competing event:\n"
        own = figures[(figures["task"] == name) & (figures["probe"] == "frozen")]
        yield _grid(own[_STUDY_COLUMNS])


def _grid(rows: pd.DataFrame) -> str:
    cells = rows.map(lambda cell: "" if pd.isna(cell) else _plain(str(cell)))
    return tabulate(cells, list(rows.columns), "github", showindex=False, disable_numparse=True) + "\n"


def _plain(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))
