"""A warehouse's people as a hospital would send them to a served model, and its answers against the views."""

import numpy as np
import pandas as pd

from phevec.histories import TRAITS
from tests.published import manifest, published
from tests.served import view


def histories(site, people, *, cohorts=False):
    """Records, with undotted ICD codes. `people` has person_id, and may have index_date."""
    person = published(site, "person").set_index("person_id")
    tables = {name: published(site, name) for name in ("code_event", "visit", "observation_period")}
    if cohorts:
        tables["cohort"] = published(site, "cohort").rename(columns={"subject_id": "person_id"})
    tables = {name: rows[rows["person_id"].isin(people["person_id"])] for name, rows in tables.items()}
    records = []
    for row in people.to_dict("records"):
        own = {name: rows[rows["person_id"] == row["person_id"]] for name, rows in tables.items()}
        events, about = own["code_event"], person.loc[row["person_id"]]
        codes = events["code"].mask(events["vocabulary_id"].str.startswith("ICD"), events["code"].str.replace(".", ""))
        record = {
            "codes": list(events["vocabulary_id"] + ":" + codes),
            "dates": list(map(str, events["event_date"])),
            "values": [None if pd.isna(value) else value for value in events["value"]],
            "units": list(events["unit"]),
            "birth_date": str(about["birth_date"]),
            **about[list(TRAITS)],
        }
        if day := row.get("index_date"):
            stays = own["visit"][own["visit"]["kind"].str.contains("inpatient|emergency")]
            starts = own["observation_period"]["start_date"]
            record |= {
                "index_date": str(day),
                "observed_from": str(max((start for start in starts if start <= day), default=day)),
                "on_admission": list(map(bool, events["on_admission"])),
                "admissions": list(map(str, stays["start_date"])),
                "discharges": list(map(str, stays["end_date"])),
                "visit_kinds": list(stays["kind"]),
            }
        if cohorts:
            record |= {
                "cohort_ids": list(map(int, own["cohort"]["cohort_definition_id"])),
                "cohort_starts": list(map(str, own["cohort"]["cohort_start_date"])),
                "cohort_ends": list(map(str, own["cohort"]["cohort_end_date"])),
            }
        records.append(record)
    return records


def unnested(people, answers, column):
    pairs = zip(people["person_id"], pd.DataFrame(answers)[column], strict=True)
    return pd.DataFrame([item | {"person_id": person} for person, items in pairs for item in items])


def assert_same_risks(site, task, predict, count=200):
    """For a sample of those whom the warehouse scores: the same risks, and a reason for each that it leaves out."""
    (result,) = (one for one in manifest(site).of_kind("risks") if one.task == task)
    expected = published(site, "prediction").query("task == @task")
    people = expected[["person_id"]].drop_duplicates().sample(frac=1, random_state=0).head(count)
    people = people.assign(index_date=result.index_date)
    sent = histories(site, people, cohorts="cohort" in manifest(site).versions)
    found = unnested(people, predict(sent, {"tasks": [task], "targets": list(result.subjects)}), "risks")
    both = found.merge(expected.astype({"index_date": str}), "left", ["person_id", "target"], suffixes=("", "_stored"))
    assert len(both) == len(people) * len(result.subjects) > 0
    np.testing.assert_allclose(both["risk"].astype(float), both["risk_stored"], atol=1e-5)
    assert (both["risk"].isna() == both["reason"].notna()).all()
    assert both["index_date"].dropna().equals(both["index_date_stored"].dropna())
    return both


def assert_same_subtypes(site, predict, count=200):
    """For a sample of the cases, and as many of everyone."""
    expected, strata = (view(site, f"SELECT * FROM {name}_assignment") for name in ("subtype", "stratum"))
    drawn = [
        rows["person_id"].sample(frac=1, random_state=0).head(count) for rows in (expected, published(site, "person"))
    ]
    people = pd.concat(drawn).drop_duplicates().to_frame().assign(index_date=manifest(site).build.last_day)
    found = unnested(people, predict(histories(site, people), {"tasks": ["subtypes"]}), "subtypes")
    key = ["person_id", "phecode"]
    cases = found[found["reason"].isna()].sort_values(key)
    expected = expected[expected["person_id"].isin(people["person_id"])].sort_values(key)
    assert 0 < len(cases) == len(expected) < len(found)
    for name in (*key, "onset_date", "landmark", "label", "verdict"):
        assert list(map(str, cases[name])) == list(map(str, expected[name])), name
    np.testing.assert_allclose(*(np.concatenate(list(rows["probabilities"])) for rows in (cases, expected)), atol=1e-3)
    cut = [
        (*case[key], one["axis"], one["stratum"], one["label"])
        for _, case in cases.iterrows()
        for one in case["strata"]
    ]
    strata = strata[strata["person_id"].isin(people["person_id"])]
    assert sorted(cut) == sorted(strata[[*key, "axis", "stratum", "label"]].itertuples(index=False, name=None))
    return cases
