"""Unit vectors are written by their angle in degrees, so the nearest can be found by eye."""

import math
from datetime import date

import numpy as np
import pytest

from phevec.errors import InputError
from phevec.query.on_spark import explained


def at(degrees, length=1):
    """An embedding and its norm."""
    return f"array({length * math.cos(math.radians(degrees))}D, {length * math.sin(math.radians(degrees))}D), {length}"


def vector(*entries):
    return f"CAST(array({', '.join(repr(str(entry)) for entry in entries)}) AS array<float>)"


def cosine(degrees):
    return pytest.approx(math.cos(math.radians(degrees)), abs=1e-6)


@pytest.fixture(scope="module")
def people(views):
    """On 2015-06-01, 4 is dead, 5 is between periods, and 6 has no vector yet. Later, 2 moves far from 1."""
    views(
        person="person_id, death_date: (1, NULL), (2, NULL), (3, NULL), (4, '2015-05-31'), (5, NULL), (6, NULL)",
        observation_period="""person_id, start_date, end_date:
            (1, '2010-01-01', '2020-12-31'), (2, '2010-01-01', '2020-12-31'), (3, '2010-01-01', '2015-06-01'),
            (4, '2010-01-01', '2020-12-31'), (5, '2010-01-01', '2015-05-31'), (5, '2015-06-02', '2020-12-31'),
            (6, '2010-01-01', '2020-12-31')""",
        person_year_embedding=f"""model_id, person_id, data_through, valid_from, valid_to, embedding, norm:
            ('m', 1, '2014-03-01', '2015-01-01', '9999-12-31', {at(0)}),
            ('m', 2, '2014-03-01', '2015-01-01', '2015-12-31', {at(10)}),
            ('m', 2, '2015-02-01', '2016-01-01', '9999-12-31', {at(170)}),
            ('m', 3, '2014-03-01', '2015-01-01', '9999-12-31', {at(30)}),
            ('m', 4, '2014-03-01', '2015-01-01', '9999-12-31', {at(1)}),
            ('m', 5, '2014-03-01', '2015-01-01', '9999-12-31', {at(2)}),
            ('m', 6, '2015-02-01', '2016-01-01', '9999-12-31', {at(3)})""",
        person_embedding=f"""model_id, person_id, embedding, norm:
            ('m', 1, {at(0)}), ('m', 2, {at(90, 100)}), ('m', 4, {at(20)}), ('m', 3, {at(20)}), ('m', 5, {at(44, 3)}),
            ('other', 6, {at(0)})""",
        cohort="""cohort_definition_id, subject_id, cohort_start_date:
            (7, 1, '2015-01-01'), (7, 1, '2016-01-01'), (7, 2, '2016-01-01'), (8, 5, '2014-12-31'),
            (10, 1, '2015-03-01'), (10, 1, '2017-01-01'), (10, 2, '2016-03-01'), (10, 6, '2012-01-01')""",
        entry_embedding=f"""model_id, cohort_definition_id, person_id, index_date, data_through, embedding, norm:
            ('m', 10, 1, '2015-03-01', '2015-03-01', {at(32)}), ('m', 10, 1, '2017-01-01', '2016-03-01', {at(170)}),
            ('m', 10, 2, '2016-03-01', '2016-02-01', {at(-2, 5)})""",
        visit="""person_id, start_date, end_date, kind:
            (3, '2014-03-01', '2015-02-01', 'inpatient'), (4, '2014-12-01', '2015-02-01', 'inpatient')""",
    )


def test_cosine_and_dot_product_agree_with_numpy(views, ask):
    a, b = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32).astype(float)
    views(two=f"a, b: ({vector(*a)}, {vector(*b)})")
    found = ask("SELECT dot_product(a, b) AS dot, cosine_similarity(a, b) AS cosine FROM two")
    assert found == [pytest.approx((a @ b, a @ b / np.linalg.norm(a) / np.linalg.norm(b)), rel=1e-12)]
    assert ask("SELECT cosine_similarity(NULL, a) AS cosine FROM two") == [(None,)]


@pytest.mark.parametrize(
    ("other", "fault"),
    [((0, 0), "is zero"), ((1, math.nan), "NaN"), ((1, 2, 3), "differ in length")],
)
def test_a_vector_with_no_cosine_is_an_error(views, ask, other, fault):
    views(two=f"a, b: ({vector(1, 2)}, {vector(*other)})")
    with pytest.raises(InputError, match=fault):
        ask("SELECT cosine_similarity(a, b) AS cosine FROM two")


def test_a_null_in_a_vector_is_an_error(engines):
    with pytest.raises(InputError, match="null"), explained():
        engines.on_spark("SELECT cosine_similarity(array(1, 2), array(1, NULL))").collect()


def test_a_vector_as_of_a_day_saw_nothing_of_that_year(people, ask):
    found = ask("SELECT person_id, year(data_through), observed FROM person_embedding_as_of('2015-06-01') ORDER BY 1")
    assert found == [(1, 2014, True), (2, 2014, True), (3, 2014, True), (4, 2014, False), (5, 2014, False)]


def test_a_yearly_vector_that_saw_part_of_a_stay_waits_for_the_discharge(people, ask):
    query = "SELECT person_id FROM person_embedding_as_of('{}') WHERE person_id IN (3, 4) ORDER BY 1"
    assert (ask(query.format("2015-01-31")), ask(query.format("2015-02-01"))) == ([(4,)], [(3,), (4,)])


def test_each_cohort_interval_gets_its_vector_at_entry_or_else_the_cohort_gets_the_yearly_ones(people, ask):
    query = "SELECT subject_id, year(data_through) FROM cohort_embedding({})"
    assert sorted(ask(query.format(10))) == [(1, 2015), (1, 2016), (2, 2016), (6, None)]
    assert sorted(ask(query.format(7))) == [(1, 2014), (1, 2014), (2, 2015)]
    assert ask(query.format(8)) == [(5, None)]


def test_similar_patients_stay_in_one_model_and_ties_go_to_the_lower_id(people, ask):
    found = ask("SELECT rank, person_id, similarity FROM similar_patients(1, top => 3) ORDER BY rank")
    assert found == [(1, 3, cosine(20)), (2, 4, cosine(20)), (3, 5, cosine(44))]


@pytest.mark.parametrize("as_of", ["NULL", "'2015-06-01'"])
def test_each_member_gets_their_similar_patients_and_one_with_no_vector_keeps_a_row(people, ask, as_of):
    found = ask(f"SELECT subject_id, rank, person_id, similarity FROM similar_to_each(10, 2, {as_of})")
    alone = "SELECT bigint({0}) AS id, rank, person_id, similarity FROM similar_patients({0}, 2, {1})"
    expected = ask(" UNION ALL ".join(alone.format(member, as_of) for member in (1, 2)))
    assert len(expected) == 4
    lacking = [row for row in found if row[0] == 6]
    assert sorted(set(found) - set(lacking)) == sorted(expected)
    assert as_of == "NULL" or lacking == [(6, None, None, None)]


@pytest.mark.parametrize(("arguments", "fault"), [("9", "has no member"), ("7, top => 0", "top must be")])
def test_neighbours_of_no_cohort_or_of_no_number_are_an_error(people, ask, arguments, fault):
    with pytest.raises(InputError, match=fault):
        ask(f"SELECT * FROM similar_to_each({arguments})")


def test_similar_patients_on_a_day_are_observed_then_and_compared_as_they_were(people, from_template):
    found = from_template("similar_patients", person="1", index_date="2015-06-01")
    assert found == [(2, date(2015, 6, 1)), (3, date(2015, 6, 1))]


def test_a_person_with_no_vector_yet_is_an_error_and_not_an_empty_list(people, ask):
    with pytest.raises(InputError, match="That person has no vector"):
        ask("SELECT * FROM similar_patients(6, as_of => '2015-06-01')")
    with pytest.raises(InputError, match="That person has no vector"):
        ask("SELECT * FROM similar_patients(1, as_of => '1990-01-01')")


def test_look_alikes_weigh_each_member_once_whatever_their_vectors_length(people, ask):
    found = ask("SELECT person_id, similarity FROM look_alikes(7) ORDER BY rank")
    assert found == [(5, cosine(1)), (3, cosine(25)), (4, cosine(25))]


def test_look_alikes_resemble_the_members_as_they_were_at_their_first_entry(people, ask):
    found = ask("SELECT person_id, similarity FROM look_alikes(10) ORDER BY rank")
    assert found == [(3, cosine(5)), (4, cosine(5)), (5, cosine(29))]
    found = ask("SELECT person_id, similarity FROM look_alikes(10, as_of => '2015-06-01') ORDER BY rank")
    assert found == [(3, cosine(2)), (2, cosine(22))]


def test_look_alikes_on_a_day_do_not_know_who_joins_later(people, from_template):
    assert [row[0] for row in from_template("look_alikes", cohort="7", index_date="2015-06-01")] == [2, 3]


def test_look_alikes_of_no_cohort_are_an_error(people, ask):
    with pytest.raises(InputError, match="no member with a vector"):
        ask("SELECT * FROM look_alikes(9)")


def test_similar_codes_cross_vocabularies_and_forgive_spelling(views, ask):
    views(
        code_embedding=f"""model_id, vocabulary_id, code, embedding, norm:
            ('m', 'ICD10CM', 'E11.9', {at(0)}), ('m', 'ICD9CM', '250.00', {at(5, 2)}),
            ('m', 'ICD10CM', 'I10', {at(60)}), ('m', 'ICD10', 'E11.9', {at(9)}),
            ('other', 'ICD10CM', 'E10.9', {at(0)}), ('m', 'PHECODE', '250.2', {at(20)})""",
        code_name="vocabulary_id, code, name: ('ICD9CM', '250.00', 'Diabetes'), ('ICD10CM', 'E11.9', 'Itself')",
        phecode="phecode, name: ('250.2', 'Type 2 diabetes')",
    )
    found = ask("SELECT vocabulary_id, code, similarity FROM similar_codes('icd10cm', 'e119', 2) ORDER BY rank")
    assert found == [("ICD9CM", "250.00", cosine(5)), ("ICD10", "E11.9", cosine(9))]
    names = ask("SELECT name FROM similar_codes('ICD10CM', 'E11.9', 3) ORDER BY rank")
    assert names == [("Diabetes",), (None,), ("Type 2 diabetes",)]
    with pytest.raises(InputError, match="no vector for that code"):
        ask("SELECT * FROM similar_codes('ICD9CM', 'E11.9')")
