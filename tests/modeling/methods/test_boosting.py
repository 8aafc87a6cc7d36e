"""The columns that boosted trees read."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from phevec.histories import Histories
from phevec.modeling.methods import method_named
from phevec.modeling.training.in_memory import MemoryCorpus
from phevec.modeling.vocabulary import Vocabulary
from tests.modeling.methods.corpora import fit
from tests.people import history_table

DIABETES, OTHER_DIABETES, GLUCOSE = "ICD9CM:250.00", "ICD9CM:250.02", "LAB:3004501.HIGH"
PHECODES = {DIABETES: ["PHECODE:250.2"], OTHER_DIABETES: ["PHECODE:250.2"]}


def histories(people, index_date=None):
    """An event is a date and a code, and for a test also its value and unit."""
    people = dict(enumerate(people))
    rows = history_table({person: [event[:2] for event in events] for person, events in people.items()})
    for place, name, kind in ((2, "values", pa.float64()), (3, "units", pa.string())):
        lists = [[(*event, None, None)[place] for event in events] for events in people.values()]
        rows = rows.append_column(name, pa.array(lists, pa.list_(kind)))
    if index_date:
        rows = rows.append_column("index_date", pa.array([date.fromisoformat(index_date)] * len(people)))
    return Histories.from_arrow(rows)


@pytest.fixture(scope="module")
def vocabulary_and_encoder():
    usual = [("2010-01-01", DIABETES), ("2010-01-01", OTHER_DIABETES), ("2010-01-01", "DRUG:1503297")]
    people = [[*usual, ("2010-01-02", GLUCOSE, 90.0 + number, "8840")] for number in range(20)]
    training = [histories([*people, [("2010-01-02", GLUCOSE, 7.123, "8753")]])]
    vocabulary = Vocabulary.fit(training, 11, "lineage", PHECODES)
    return vocabulary, fit("boosting", MemoryCorpus({"train": training}, vocabulary=vocabulary), windows=[30])[0]


@pytest.fixture
def encoder(vocabulary_and_encoder):
    return vocabulary_and_encoder[1]


def entries(encoder, events, index_date=None):
    vector = encoder.encode(histories([events], index_date))
    return {encoder.column_names[column]: value for column, value in zip(vector.indices, vector.data, strict=True)}


def dates(encoder, events, index_date=None):
    found = entries(encoder, events, index_date)
    return {name: round(np.expm1(value)) for name, value in found.items() if not name.startswith("TIME")}


def test_codes_roll_up_and_two_of_one_phecode_on_one_day_count_once(encoder):
    found = dates(encoder, [("2001-01-01", DIABETES), ("2001-01-01", OTHER_DIABETES), ("2005-01-01", DIABETES)])
    whole = {name: count for name, count in found.items() if "days" not in name}
    rolled_up = dict.fromkeys(("ICD9CM:250", "ICD9CM:250.0", "PHECODE:250.2", "EVENT:any"), 2)
    assert whole == {DIABETES: 2, OTHER_DIABETES: 1, **rolled_up}


def test_an_unknown_code_counts_for_its_known_parent(encoder):
    found = dates(encoder, [("2001-01-01", "ICD9CM:250.41"), ("2001-01-02", "CPT4:99999")])
    assert (found["ICD9CM:250"], found["UNKNOWN:UNKNOWN"]) == (1, 1)


@pytest.mark.parametrize(("index_date", "recent"), [(None, 2), ("2012-01-30", 2), ("2012-01-31", 1), ("2013-01-01", 0)])
def test_a_window_ends_on_the_index_date_and_holds_that_many_days(encoder, index_date, recent):
    found = dates(encoder, [("2012-01-01", "DRUG:1503297"), ("2012-01-20", "DRUG:1503297")], index_date)
    assert (found.get("DRUG:1503297 in 30 days", 0), found["DRUG:1503297"]) == (recent, 2)


def test_the_time_since_the_last_event_runs_to_the_index_date(encoder):
    since = entries(encoder, [("2012-01-01", DIABETES)], "2012-04-10")["TIME:since last event"]
    assert np.expm1(since) * 365.25 == pytest.approx(101, abs=0.01)


def test_latest_values_keep_their_order_and_only_a_missing_one_is_absent(encoder):
    def latest(value, unit="8840"):
        events = [("2010-01-01", GLUCOSE, 500.0, unit), ("2011-01-01", "LAB:3004501.LOW", value, unit)]
        return entries(encoder, events).get("LAB:3004501|8840 latest")

    found = [latest(value) for value in (-1e9, -1.0, 0.0, 0.01, 99.0, 99.1, 1e9)]
    assert found[0] > 0
    assert (np.diff(found) > 0).all()
    assert latest(None) == latest(500.0)
    assert latest(5.5, "8753") is None


def test_a_unit_of_too_few_people_leaves_no_trace_in_the_model(encoder):
    assert [name for name in encoder.column_names if "latest" in name] == ["LAB:3004501|8840 latest"]
    assert encoder.arrays()["scales"].shape == (2,)


def test_a_local_test_may_have_a_bar_in_its_name():
    training = [histories([[("2010-01-02", "LAB:local/glu|glucose.HIGH", 90.0 + n, "8840")] for n in range(11)])]
    corpus = MemoryCorpus({"train": training}, vocabulary=Vocabulary.fit(training, 11, "lineage"))
    assert fit("boosting", corpus)[0].tests == ["LAB:local/glu|glucose|8840"]


def test_a_test_that_a_kit_has_renamed_is_not_read(vocabulary_and_encoder):
    vocabulary, encoder = vocabulary_and_encoder
    renamed = replace(vocabulary, names=[name.replace("LAB:", "LAB:local/KIT/") for name in vocabulary.names])
    method = method_named("boosting")
    elsewhere = method.restore(renamed, method.settings(), encoder.arrays())
    assert not [name for name in entries(elsewhere, [("2010-01-01", GLUCOSE, 95.0, "8840")]) if "LAB" in name]
