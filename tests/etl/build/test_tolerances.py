from datetime import date

import pytest

from phevec.errors import InputError
from phevec.etl.build import row_outcomes
from phevec.etl.build.tolerances import Baseline, continuity, mostly_lost, plausibility, reading_of, require_usable_rows
from phevec.etl.settings import CdmSettings, CheckSettings

KEPT, LATER = row_outcomes.KEPT, row_outcomes.LATER
CONDITION = "condition_occurrence"
EARLY = date(2015, 12, 31)


@pytest.mark.parametrize(
    ("table", "counts", "setting"),
    [
        (CONDITION, {KEPT: 9900, row_outcomes.UNKNOWN_PERSON: 100}, None),
        (CONDITION, {KEPT: 9899, row_outcomes.UNKNOWN_PERSON: 100, row_outcomes.NO_DATE: 1}, "max_broken"),
        (CONDITION, {KEPT: 9899, row_outcomes.BEFORE_BIRTH: 101, LATER: 10**6}, "max_implausible"),
        (CONDITION, {KEPT: 9500, row_outcomes.NO_CODE: 500}, None),
        (CONDITION, {KEPT: 9499, row_outcomes.NO_CODE: 500, row_outcomes.AMBIGUOUS: 1}, "max_uncoded"),
        (CONDITION, {KEPT: 1000, row_outcomes.FREE_TEXT: 9000}, None),
        (CONDITION, {KEPT: 100, row_outcomes.FREE_TEXT: 9900}, "max_uncoded"),
        ("measurement", {row_outcomes.NO_CODE: 10**6}, None),
        ("deprivation", {KEPT: 10, row_outcomes.UNKNOWN_PERSON: 10**6}, None),
        ("death", {KEPT: 30, row_outcomes.NO_DATE: 20}, None),
        ("death", {KEPT: 1, row_outcomes.NO_DATE: 5}, "max_broken"),
    ],
)
def test_plausibility(table, counts, setting):
    audit = {table: counts}
    exceeded = [found.explanation for found in plausibility(audit, CheckSettings()) if not found.holds(audit)]
    assert [f"checks.{setting} allows" in explanation for explanation in exceeded] == ([True] if setting else [])


def test_periods_may_cover_other_people_but_must_cover_these():
    def holds(n_kept):
        audit = {"person": {KEPT: 100}, "observation_period": {KEPT: n_kept, row_outcomes.UNKNOWN_PERSON: 200}}
        return all(found.holds(audit) for found in plausibility(audit, CheckSettings()))

    assert holds(100)
    assert not holds(3)


def test_a_table_that_is_mostly_lost_is_named_with_its_remedy():
    audit = {
        CONDITION: {KEPT: 10, row_outcomes.DUPLICATE: 50, row_outcomes.NO_CODE: 40, LATER: 900},
        "drug_exposure": {KEPT: 1, row_outcomes.NO_CODE: 3},
    }
    (off,), (on,) = (mostly_lost(audit, CdmSettings(location="cdm", drugs=drugs)) for drugs in (False, True))
    assert off.startswith("drug_exposure: 75.0% of rows are left out")
    assert ("cdm.drugs = true" in off, "cdm.drugs = true" in on) == (True, False)


def test_rows_that_only_an_earlier_phevec_kept_are_no_loss():
    audit, before = {CONDITION: {KEPT: 500, row_outcomes.UNCONFIRMED: 500}}, {CONDITION: {KEPT: 1000}}
    tolerances = continuity(
        audit, None, CdmSettings(location="cdm"), Baseline(before, None, "7176ac0bbab9"), CheckSettings()
    )
    assert [tolerance.holds(audit) for tolerance in tolerances] == [True]


def loses_too_much(now, before=None, *, as_of=None, as_of_before=None, max_loss=0.1, **settings):
    usual = CdmSettings(location="cdm")
    baseline = Baseline({CONDITION: before or {KEPT: 1000}}, as_of_before, reading_of(usual))
    audit = {CONDITION: now} if now else {}
    tolerances = continuity(audit, as_of, usual.model_copy(update=settings), baseline, CheckSettings(max_loss=max_loss))
    return not all(tolerance.holds(audit) for tolerance in tolerances)


def test_a_shrunken_missing_or_less_usable_table_is_a_loss():
    assert not loses_too_much({KEPT: 900})
    assert loses_too_much({KEPT: 899})
    assert loses_too_much(None)
    assert loses_too_much({KEPT: 1000, row_outcomes.NO_CODE: 500})
    assert loses_too_much({KEPT: 500}, location="next month's export")
    assert not loses_too_much(None, max_loss=1)


def test_an_as_of_date_is_no_loss_but_hides_none():
    assert not loses_too_much({KEPT: 100, LATER: 900}, as_of=EARLY)
    assert not loses_too_much({KEPT: 600, row_outcomes.NO_CODE: 400}, {KEPT: 100, LATER: 900}, as_of_before=EARLY)
    assert loses_too_much({KEPT: 100, LATER: 400}, as_of=EARLY)


def test_a_changed_setting_or_an_erasure_is_no_loss():
    assert not loses_too_much({KEPT: 500, row_outcomes.NO_CODE: 500}, standard_concepts=False)
    assert not loses_too_much(None, skip_tables=(CONDITION,))
    assert not loses_too_much({KEPT: 500, row_outcomes.FORGOTTEN: 500})
    assert not loses_too_much({KEPT: 500}, {KEPT: 500, row_outcomes.FORGOTTEN: 500})


@pytest.mark.parametrize(
    ("audit", "message"),
    [
        ({}, "no rows in any person table"),
        ({"person": {KEPT: 5}}, "no rows in any event table"),
        ({"person": {KEPT: 5}, CONDITION: {LATER: 9}}, "no usable event .* Choose a later --as-of"),
        ({"person": {KEPT: 5}, CONDITION: {row_outcomes.NO_DATE: 9}}, r"unreadable date: 9\)\. Export dates"),
    ],
)
def test_a_cdm_without_a_usable_event_says_why(audit, message):
    with pytest.raises(InputError, match=message):
        require_usable_rows(audit)
