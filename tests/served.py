"""What the views serve about people, held against what the stored models, probes and mixtures give without Spark."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

import phevec
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.subtypes import frozen
from phevec.analytics.subtypes.cases import Holdings
from phevec.histories import TRAITS, Histories
from phevec.modeling.serving.registry import Registry
from tests.published import manifest, published


def view(site, query):
    return phevec.sql(site, query).toPandas()


class Truth:
    """Of the published build."""

    def __init__(self, site):
        self.site, self.registry = site, Registry(phevec.load_site(site).mlflow)
        self.people = published(site, "person").set_index("person_id")
        events = published(site, "code_event")
        self.events = events.assign(codes=events["vocabulary_id"] + ":" + events["code"])
        self.diagnoses = events.merge(published(site, "phecode_map"))
        self.periods = published(site, "observation_period")

    def withheld(self, day):
        """The diagnoses of stays that are going on."""
        stays = published(self.site, "visit").query("kind.str.endswith('inpatient') and start_date <= @day")
        ongoing = (stays["end_date"] > day) | ((stays["end_date"] == day) & (day == manifest(self.site).build.as_of))
        admitted = stays[ongoing].groupby("person_id")["start_date"].min()
        own = self.events[self.events["person_id"].isin(admitted.index) & ~self.events["on_admission"]]
        others = published(self.site, "code_name").query("not is_diagnosis")
        own = own[~own["codes"].isin(others["vocabulary_id"] + ":" + others["code"])]
        return own[own["event_date"].between(own["person_id"].map(admitted), day)] if len(own) else own

    def encode(self, model_id, through, without=()):
        """`through` has each person's last day, and `without` numbers events. Gives their rows and vectors."""
        seen = self.events.drop(list(without))
        seen = seen[seen["person_id"].isin(through.index)]
        seen = seen[seen["event_date"] <= seen["person_id"].map(through)]
        rows = seen.groupby("person_id").agg(dates=("event_date", list), codes=("codes", list))
        rows = rows.join(self.people[["birth_date", *TRAITS]]).loc[through.index].reset_index()
        model = self.registry.load(self.registry.resolve(model_id))
        return rows, model.encode(Histories.from_arrow(pa.Table.from_pandas(rows)))

    def check_vectors(self):
        found = view(self.site, "SELECT * FROM all_person_embedding")
        for model_id, rows in found.groupby("model_id"):
            assert sorted(rows["person_id"]) == sorted(set(self.events["person_id"]))
            _, vectors = self.encode(model_id, pd.Series(date.max, rows["person_id"]))
            np.testing.assert_allclose(np.stack(rows["embedding"]), vectors, atol=1e-4)
        years = view(self.site, "SELECT model_id, person_id, data_through FROM all_person_year_embedding")
        last_days = self.events.groupby(["person_id", pd.to_datetime(self.events["event_date"]).dt.year])["event_date"]
        expected = sorted((person, day) for (person, _), day in last_days.max().items())
        for _, rows in years.groupby("model_id"):
            assert sorted(zip(rows["person_id"], rows["data_through"], strict=True)) == expected
        assert set(years["model_id"]) == set(found["model_id"])
        self.check_entry_vectors()
        return {("vectors", model_id, None) for model_id in found["model_id"]}

    def check_entry_vectors(self):
        """Every entry has the vector that `encode` gives it now, while the served model has any."""
        state, found = manifest(self.site), view(self.site, "SELECT * FROM entry_embedding")
        vectors = state.vectors_of(state.served_model)
        if not (state.stored_cohorts and vectors and state.is_current(vectors)):
            assert found.empty
            return
        entries = published(self.site, "cohort")
        expected = phevec.encode(self.site, entries, state.served_model).join(entries["cohort_definition_id"])
        expected, key = expected[expected["reason"].isna()], ["cohort_definition_id", "person_id", "index_date"]
        found = found.sort_values(key)
        assert found[key].values.tolist() == expected[key].values.tolist()
        np.testing.assert_allclose(np.stack(found["embedding"]), np.stack(expected["embedding"]), atol=1e-4)

    def check_risks(self):
        found = view(self.site, "SELECT * FROM prediction")
        keys = ["model_id", "analysis_id", "task", "target", "index_date"]
        for (model_id, analysis_id, task, target, day), rows in found.groupby(keys):
            assert sorted(rows["person_id"]) == self.at_risk(task, target, day)
            kept = self.registry.attachment(self.registry.resolve(model_id), f"served/{analysis_id}-{task}.safetensors")
            people, vectors = self.encode(model_id, pd.Series(day, rows["person_id"]), self.withheld(day).index)
            on = pd.to_datetime(pd.Series(day, people.index) if task == "onset" else people["dates"].map(max))
            people["age"] = (on - pd.to_datetime(people["birth_date"])).dt.days.clip(lower=0) / 365.25
            people["n_codes"] = people["codes"].map(set).map(len)
            risks = Probes.from_bytes(kept).only((target,)).risks(people, vectors)
            np.testing.assert_allclose(rows["risk"], risks[:, 0], rtol=1e-3, atol=1e-6)
        return {(row.task, row.model_id, row.target) for row in found[keys].drop_duplicates().itertuples()}

    def at_risk(self, task, target, day):
        """For `onset` and `phenotyping-hidden`, of a phecode that both sexes can have."""
        people = set(self.events.drop(self.withheld(day).index).query("event_date <= @day")["person_id"])
        known = self.diagnoses[self.diagnoses["event_date"] <= day]
        if task == "phenotyping-hidden":
            family = known["phecode"].str.split(".").str[0] == target.split(".")[0]
            return sorted(people - set(known.loc[family, "person_id"]))
        observed = self.periods[(self.periods["start_date"] <= day) & (day <= self.periods["end_date"])]
        dead = self.people["death_date"].dropna().loc[lambda died: died <= day].index
        return sorted(
            people & set(observed["person_id"]) - {*dead, *known.loc[known["phecode"] == target, "person_id"]}
        )

    def check_subtypes(self):
        found = view(self.site, "SELECT * FROM all_subtype_assignment")
        strata = view(self.site, "SELECT * FROM all_stratum_assignment")
        for (model_id, phecode), rows in found.groupby(["model_id", "phecode"]):
            onset = self.diagnoses[self.diagnoses["phecode"] == phecode].groupby("person_id")["event_date"].min()
            assert rows.set_index("person_id")["onset_date"].to_dict() == onset.to_dict()
            _, vectors = self.encode(model_id, onset.map(lambda day: date(day.year, 12, 31))[rows["person_id"]])
            kept = self.registry.attachment(self.registry.resolve(model_id), f"subtypes/{frozen.file_name(phecode)}")
            fitted = frozen.FrozenSubtypes.from_bytes(kept, phecode, vectors.shape[1])
            known = self.diagnoses.merge(rows[["person_id", "landmark"]].assign(case=range(len(rows))), on="person_id")
            known = known[known["event_date"] <= known["landmark"]].drop_duplicates(["case", "phecode"])
            held = Holdings.of(known["case"], known["phecode"], len(rows))
            expected = fitted.mixture.probabilities(vectors, held)
            np.testing.assert_allclose(np.stack(rows["probabilities"]), expected, atol=1e-3)
            own = strata[(strata["model_id"] == model_id) & (strata["phecode"] == phecode)]
            assert set(own["person_id"]) == (set(rows["person_id"]) if fitted.strata else set())
            if fitted.strata:
                scores = own.pivot(index="person_id", columns="axis", values="score").loc[rows["person_id"]]
                np.testing.assert_allclose(scores, fitted.strata.projection.scores(vectors), atol=1e-2)
        assert set(strata["analysis_id"]) <= set(found["analysis_id"])
        return {("subtypes", row.model_id, row.phecode) for row in found.itertuples()}


def served_results(site):
    """Checks all that is served, and lists it as (vectors, subtypes or a task; the model; a disease or target)."""
    truth = Truth(site)
    # A build as of a date lacks the people born later, who keep their place in a cohort.
    if manifest(site).build.as_of is None:
        assert set(view(site, "SELECT subject_id FROM cohort")["subject_id"]) <= set(truth.people.index)
    return truth.check_vectors() | truth.check_risks() | truth.check_subtypes()


def stale_results(site):
    """What `status` names as out of date, in the same form."""
    status = phevec.status(site)
    assert all(command in str(status) for stale in status.stale for command in stale.commands)
    results = [stale.result for stale in status.stale]
    return {(one.task or one.kind, one.model_id, subject) for one in results for subject in one.subjects or [None]}
