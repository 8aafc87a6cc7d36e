import pandas as pd
import pytest

from phevec.analytics.subtypes.diseases import resolve
from phevec.errors import SettingsError

CATALOGUE = pd.DataFrame(
    {
        "name": {
            "008.5": "Bacterial enteritis",
            "153": "Colorectal cancer",
            "250.1": "Type 1 diabetes",
            "250.11": "Type 1 diabetes with ketoacidosis",
            "695.41": "Cutaneous lupus erythematosus",
            "695.42": "Systemic lupus erythematosus",
        }
    }
)


@pytest.mark.parametrize(
    ("typed", "phecode"),
    [
        ("153", "153"),
        (" colorectal  CANCER ", "153"),
        ("8.5", "008.5"),
        ("systemic lupus", "695.42"),
        ("type 1 diabetes", "250.1"),
    ],
)
def test_a_phecode_is_found_by_code_or_name_and_counts_once(typed, phecode):
    assert resolve([typed, phecode], CATALOGUE) == [phecode]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("lupus", r"fits 2.*695\.41.*695\.42"),
        ("colorectl cancer", "Did you mean 153"),
        ("1", "no phecode"),
        ("", "no phecode"),
    ],
)
def test_an_unclear_name_is_refused_with_the_candidates(typed, message):
    with pytest.raises(SettingsError, match=message):
        resolve([typed], CATALOGUE)
