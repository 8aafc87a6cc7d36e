from dataclasses import replace

from phevec.modeling.vocabulary import UNKNOWN, UNKNOWN_NAME, Vocabulary
from tests.people import histories_of

DAY, LATER = "2010-01-01", "2010-06-01"


def tokens(vocabulary, events):
    histories = vocabulary.tokenize(histories_of({1: events}))
    return [vocabulary.names[token] for token in histories.token]


def test_a_code_needs_enough_people_however_often_one_person_has_it():
    first = histories_of({1: [(DAY, "V:RARE"), (LATER, "V:RARE"), (DAY, "V:COMMON")]})
    second = histories_of({2: [(DAY, "V:COMMON")]})
    vocabulary = Vocabulary.fit([first, second], min_people=2)
    assert dict(zip(vocabulary.names, vocabulary.people, strict=True)) == {UNKNOWN_NAME: 0, "V:COMMON": 2}
    assert tokens(vocabulary, [(DAY, "V:RARE"), (LATER, "V:COMMON")]) == [UNKNOWN_NAME, "V:COMMON"]


def test_codes_of_one_phecode_pool_their_people_and_count_once_a_day():
    groups = {"ICD9CM:250": ["PHECODE:250"], "ICD10CM:E11.2": ["PHECODE:250", "PHECODE:585"], "V:X": ["PHECODE:1"]}
    people = {1: [(DAY, "ICD9CM:250")], 2: [(DAY, "ICD10CM:E11.2")], 3: [(DAY, "ICD10CM:E11.2"), (DAY, "V:X")]}
    vocabulary = Vocabulary.fit([histories_of(people)], 2, "phecodes", groups)
    assert dict(zip(vocabulary.names[1:], vocabulary.people[1:], strict=True)) == {"PHECODE:250": 3, "PHECODE:585": 2}
    events = [(DAY, "ICD9CM:250"), (DAY, "ICD10CM:E11.2"), (LATER, "V:X")]
    assert tokens(vocabulary, events) == ["PHECODE:250", "PHECODE:585", UNKNOWN_NAME]
    assert "V:X" not in vocabulary.groups


def test_a_rare_trait_value_stays_out_of_the_model():
    common = histories_of({1: [(DAY, "V:A")], 2: [(DAY, "V:A")]}, race="common")
    rare = histories_of({3: [(DAY, "V:A")]}, race="rare")
    vocabulary = Vocabulary.fit([common, rare], min_people=2)
    assert vocabulary.levels["race"] == ("common",)
    assert vocabulary.trait_ids(common, "race").tolist() == [1, 1]
    assert vocabulary.trait_ids(rare, "race").tolist() == [UNKNOWN]


def test_a_model_ignores_drugs_or_tests_only_if_it_was_trained_without_them():
    training = histories_of({1: [(DAY, "V:A"), (DAY, "DRUG:rare")], 2: [(DAY, "V:A")]})
    events = [(DAY, "V:A"), (LATER, "DRUG:rare"), (LATER, "LAB:1")]
    for kind, known in (("codes", "V:A"), ("phecodes", "PHECODE:1")):
        vocabulary = Vocabulary.fit([training], 2, kind, {"V:A": ["PHECODE:1"]})
        assert tokens(vocabulary, events) == [known, UNKNOWN_NAME]
        assert tokens(vocabulary, events[::2]) == [known]
        assert vocabulary.unknown_events(histories_of({1: events})).tolist() == [1]


def test_a_released_model_ignores_the_kinds_of_event_that_it_has_no_token_of():
    released = Vocabulary((UNKNOWN_NAME, "LAB:1", "V:A"), (0, 20, 20), {})
    assert released.ignored == ("DRUG",)
    assert replace(released, kind="phecodes").ignored == ()
