"""From what the user typed to phecodes."""

from collections.abc import Sequence
from difflib import get_close_matches

import pandas as pd

from phevec.errors import SettingsError

_SUGGESTIONS = 6


def resolve(asked: Sequence[str], catalogue: pd.DataFrame) -> list[str]:
    """Each is a phecode, a name, or a phrase or words that only one name holds. Case and spacing do not matter."""
    return list(dict.fromkeys(_resolve(text, catalogue) for text in asked))


def _resolve(text: str, catalogue: pd.DataFrame) -> str:
    wanted = _plain(text)
    is_words = bool(wanted) and not wanted[0].isdigit()
    codes, names = catalogue.index.to_series().map(_plain), catalogue["name"].map(_plain)
    for matches in (
        codes == wanted,
        # A spreadsheet turns 008.5 into 8.5.
        codes.str.lstrip("0") == wanted,
        names == wanted,
        names.map(lambda name: is_words and wanted in name),
        names.map(lambda name: is_words and all(word in name for word in wanted.split())),
    ):
        found = catalogue.index[matches]
        if len(found) == 1:
            return str(found[0])
        if len(found):
            raise SettingsError(f"{text!r} fits {len(found)} phecodes. Name one: {_listed(found, catalogue)}.")
    close = catalogue.index[names.isin(get_close_matches(wanted, names, _SUGGESTIONS, cutoff=0.75))]
    remedy = f"Did you mean {_listed(close, catalogue)}?" if len(close) else "The view `phecode` lists them all."
    raise SettingsError(f"There is no phecode {text!r} in this build's map. {remedy}")


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _listed(phecodes: pd.Index, catalogue: pd.DataFrame) -> str:
    shown = [f"{phecode} ({catalogue.at[phecode, 'name']})" for phecode in sorted(phecodes)[:_SUGGESTIONS]]
    return ", ".join(shown) + (", and more" if len(phecodes) > _SUGGESTIONS else "")
