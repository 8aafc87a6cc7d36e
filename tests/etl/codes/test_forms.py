import pytest

from phevec.code_spelling import is_local
from phevec.etl.codes.forms import dotted, has_form
from phevec.etl.phecodes.shipped import shipped_map


@pytest.mark.parametrize("name", ["1.2", "X", "X-WHO"])
def test_every_code_of_a_map_is_recovered_without_its_dot(name):
    codes = set(shipped_map(name)[0][["vocabulary_id", "code"]].itertuples(index=False, name=None))
    lost = {
        code
        for vocabulary, code in codes
        for bare in [code.replace(".", "")]
        if not (has_form(vocabulary, code) and has_form(vocabulary, bare) and dotted(vocabulary, bare) == code)
    }
    assert len(codes) > 8000
    # The maps also hold blocks such as A00-A09, and X one misprint.
    assert {code for code in lost if "-" not in code} <= {"51.692"}


def test_a_token_is_local_if_any_part_of_it_is_the_sites_own():
    local = ["DRUG:2000300373", "DRUG:local/aspirin", "LAB:local/hdl.LOW", "LAB:3004410.2000000001"]
    shared = ["DRUG:1112807", "LAB:3004410.HIGH", "SNOMED:15777000000001"]
    assert [token for token in (*local, *shared) if is_local(token)] == local
