"""How much of a site's coding a model can read."""

import pandas as pd

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.multisite.result import Row
from phevec.analytics.multisite.tables import COVERAGE, UNKNOWN_CODES
from phevec.warehouse.table import Table

_CODES_LISTED = 50


def share_read(codes: pd.DataFrame, *readings: str) -> float:
    """`codes` has one row per `code` of the site, with its `n_events`, its `n_people`, and what it is `read_as`."""
    return float(codes["n_events"][codes["read_as"].isin(readings)].sum() / codes["n_events"].sum())


def coverage_rows(codes: pd.DataFrame, release: Disclosure) -> dict[Table, list[Row]]:
    vocabulary = codes["code"].str.partition(":")[0]
    is_common = release.describes(codes["n_people"].groupby([vocabulary, codes["read_as"]]).transform("max"))
    events = codes.assign(vocabulary=vocabulary.where(is_common, "other")).groupby(list(COVERAGE.key))["n_events"].sum()
    shares = (events / events.sum()).round(2).rename("share")
    unknown = codes[(codes["read_as"] == "unknown") & release.describes(codes["n_people"])]
    # Ordered by the rounded count, since an exact order would narrow it.
    unknown = unknown.assign(n_people=unknown["n_people"].map(release.rounded_up))
    commonest = unknown.sort_values(["n_people", "code"], ascending=[False, True]).head(_CODES_LISTED)
    return {
        COVERAGE: shares[shares > 0].reset_index().to_dict("records"),
        UNKNOWN_CODES: commonest.astype({"n_people": str}).to_dict("records"),
    }
