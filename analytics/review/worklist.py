"""The worklist: one row for each person, with empty columns for the reviewer."""

import csv
import io
from collections.abc import Sequence

from phevec.analytics.review.chart import Chart
from phevec.analytics.spreadsheets import as_ids, as_text

_MOST_RISK_COLUMNS = 20
_OWN_COLUMNS = {
    "sex": "sex",
    "year_of_birth": "year_of_birth",
    "death_date": "death_date",
    "cohort_start_date": "entered",
    "last_event_date": "last_event",
    "n_events": "n_events",
    "n_visits": "n_visits",
}
_FOR_THE_REVIEWER = ("reviewer", "verdict", "notes")


def worklist_csv(charts: Sequence[Chart]) -> bytes:
    """With a byte order mark, without which Excel misreads UTF-8."""
    risks = [{risk.label: risk.risk for risk in chart.risks} for chart in charts]
    labels = sorted({label for own in risks for label in own})
    labels = labels if len(labels) <= _MOST_RISK_COLUMNS else []
    text = io.StringIO()
    writer = csv.writer(text)
    findings = ["highest_risk_of", "highest_risk", *(as_text(f"risk: {label}") for label in labels), "subtypes"]
    writer.writerow(["person_id", "page", *_OWN_COLUMNS, *findings, *_FOR_THE_REVIEWER, "marking"])
    for chart, person_id, own in zip(charts, as_ids([chart.person_id for chart in charts]), risks, strict=True):
        highest = chart.highest_risk
        writer.writerow(
            [
                person_id,
                chart.file,
                *(chart.person[name] for name in _OWN_COLUMNS.values()),
                highest and as_text(highest.label),
                highest and f"{highest.risk:.6f}",
                *(f"{own[label]:.6f}" if label in own else "" for label in labels),
                as_text("; ".join(chart.groups)),
                *("" for _ in _FOR_THE_REVIEWER),
                "patient data",
            ]
        )
    return text.getvalue().encode("utf-8-sig")
