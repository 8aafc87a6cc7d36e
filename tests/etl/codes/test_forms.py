import pytest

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
