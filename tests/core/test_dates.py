"""A date argument, however a caller holds it."""

import inspect
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.dates import as_date
from phevec.errors import SettingsError

DAY = date(2013, 12, 31)


@pytest.mark.parametrize(
    "given",
    [DAY, "2013-12-31", "20131231", datetime(2013, 12, 31, 9), pd.Timestamp("2013-12-31 23:00-08"), np.datetime64(DAY)],
)
def test_text_and_timestamps_give_a_plain_date(given):
    assert as_date(given, "as_of") == DAY


@pytest.mark.parametrize("given", ["12/31/2013", "2013-02-30", "", 2013, pd.NaT])
def test_anything_else_is_refused_by_name(given):
    with pytest.raises(SettingsError, match="as_of must be a date"):
        as_date(given, "as_of")


def test_every_function_reads_its_dates_before_anything_else(tmp_path):
    functions = [getattr(phevec, name) for name in phevec.__all__ if name != "errors"]
    dated = [
        (function, name)
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if "datetime.date" in str(parameter.annotation) and parameter.kind is parameter.KEYWORD_ONLY
    ]
    assert (phevec.evaluate, "index_date") in dated
    for function, name in dated:
        required = {one for one, own in inspect.signature(function).parameters.items() if own.default is own.empty}
        with pytest.raises(SettingsError, match=f"{name} must be a date"):
            function(**dict.fromkeys(required, "x") | {"site": tmp_path / "site.toml", name: "12/31/2013"})
