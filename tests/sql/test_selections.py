from datetime import date

import pytest

from phevec.analytics.cohorts.templates import template_script
from phevec.errors import InputError, SettingsError


def test_high_risk_never_mixes_models_tasks_or_dates(views, ask, from_template):
    views(
        served_model="model_id: ('m')",
        prediction="""model_id, task, target, index_date, person_id, risk:
            ('m', 'onset', '008', '2020-01-01', 3, 0.5), ('m', 'onset', '008', '2020-01-01', 2, 0.5),
            ('m', 'onset', '008', '2020-01-01', 1, 0.1), ('m', 'onset', '008', '2019-01-01', 4, 0.9),
            ('m', 'phenotyping', '008', '2021-01-01', 5, 0.9), ('other', 'onset', '008', '2021-01-01', 6, 0.9),
            ('m', 'onset', '8', '2020-01-01', 7, 0.9)""",
    )
    day = date(2020, 1, 1)
    assert sorted(from_template("high_risk", target="008", min_risk="0.2")) == [(2, day), (3, day)]
    assert ask("SELECT person_id FROM high_risk('008', 1)") == [(2,)]
    assert ask("SELECT person_id FROM high_risk('008', of_index_date => '2019-01-01')") == [(4,)]
    assert ask("SELECT person_id FROM high_risk('008', of_task => 'phenotyping')") == [(5,)]
    assert ask("SELECT person_id FROM high_risk('008', of_model => 'other')") == [(6,)]
    with pytest.raises(InputError, match="no risk of that target"):
        ask("SELECT * FROM high_risk('009')")


def test_subtype_members_enter_at_the_landmark_and_a_flag_is_passed_on(views, ask, from_template):
    views(
        subtype_assignment="""analysis_id, phecode, subtype, person_id, probability, landmark, flagged, verdict, label:
            ('a', '153', 1, 1, 0.9, '2011-01-01', false, 'subtypes', ''),
            ('a', '153', 1, 2, 0.6, '2011-01-01', false, 'subtypes', ''),
            ('a', '153', 2, 3, 0.9, '2011-01-01', false, 'subtypes', ''),
            ('b', '008', 1, 4, 0.9, '2012-01-01', true, 'unstable', '')"""
    )
    found = from_template("subtype_members", phecode="153", subtype="1", min_probability="0.8")
    assert found == [(1, date(2011, 1, 1), None)]
    assert from_template("subtype_members", phecode="008", subtype="1")[0][2].endswith("subtypes: unstable")
    with pytest.raises(InputError, match="no such subtype"):
        ask("SELECT * FROM subtype_members('153', 3)")


def test_stratum_members_enter_at_the_landmark_and_are_said_to_be_no_subtype(views, ask, from_template):
    views(
        stratum_assignment="""analysis_id, phecode, axis, stratum, person_id, landmark, label, is_stable:
            ('a', '153', 1, 3, 1, '2011-01-01', '', true), ('a', '153', 1, 2, 2, '2011-01-01', '', true),
            ('a', '153', 2, 3, 2, '2011-01-01', '', false), ('b', '008', 1, 3, 4, '2012-01-01', '', true)"""
    )
    found = from_template("stratum_members", phecode="153", stratum="3")
    assert found == [(1, date(2011, 1, 1), "from a cut through a continuum, not a subtype")]
    assert from_template("stratum_members", phecode="153", stratum="3", axis="2")[0][2].endswith("unstable axis")
    with pytest.raises(InputError, match="no such stratum"):
        ask("SELECT * FROM stratum_members('153', 3, 1)")


def test_a_phecode_case_enters_on_the_second_day_with_a_code(views, from_template):
    views(
        phecode="phecode, sex: ('185', 'male')",
        phecode_map="vocabulary_id, code, phecode: ('V', 'A', '185'), ('V', 'B', '185'), ('V', 'C', '186')",
        person="""person_id, sex, death_date:
            (1, 'male', '2015-01-01'), (2, 'male', NULL), (3, 'female', NULL), (4, 'male', NULL)""",
        observation_period="""person_id, start_date, end_date:
            (1, '2010-01-01', '2020-12-31'), (3, '2010-01-01', '2020-12-31')""",
        code_event="""vocabulary_id, person_id, code, event_date:
            ('V', 1, 'A', '2011-01-01'), ('V', 1, 'B', '2011-01-01'), ('V', 1, 'A', '2012-01-01'),
            ('V', 1, 'A', '2013-01-01'),
            ('V', 2, 'A', '2011-01-01'), ('V', 2, 'B', '2011-01-01'), ('V', 2, 'C', '2012-01-01'),
            ('V', 3, 'A', '2011-01-01'), ('V', 3, 'A', '2012-01-01'),
            ('V', 4, 'A', '2011-01-01'), ('V', 4, 'A', '2012-01-01')""",
    )
    found = from_template("phecode_cases", phecode="185")
    assert [row for row in found if row[0]] == [(1, date(2012, 1, 1), date(2015, 1, 1), None)]
    assert sorted(row[3] for row in found if not row[0]) == [
        "left out: not observed on that day",
        "left out: wrong sex",
    ]


def test_a_misspelt_or_missing_parameter_is_not_replaced_by_a_default():
    with pytest.raises(SettingsError, match=r"(?s)needs cohort and has no ration.*ratio = 1  Controls"):
        template_script("matched-controls", {"ration": "4"})
    with pytest.raises(SettingsError, match=r"(?s)no template match.*matched_controls: Matched"):
        template_script("match", {})
