"""Read the codes that a model does not know as the nearest ones that it does, at a site that codes differently."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from phevec.modeling.lineage import parents
from phevec.modeling.vocabulary import Vocabulary


class StandIn(NamedTuple):
    code: str
    through: Literal["parent", "phecode"]


def find_stand_ins(
    vocabulary: Vocabulary, codes: Iterable[str], phecodes: Mapping[str, Sequence[str]]
) -> dict[str, StandIn]:
    """For each unknown one of `codes`, its nearest known parent, or else the commonest known code of its phecode.

    `phecodes` gives each code of the map its own phecodes, the most specific first.
    """
    known = vocabulary.tokens_of
    # Only a vocabulary of codes counts the people of each code. The other kinds have already been through the map.
    typical = _commonest_codes(vocabulary, phecodes) if vocabulary.kind == "codes" else {}
    found = {}
    for code in codes:
        if code in known:
            continue
        above = list(parents(code))
        shared = (typical[phecode] for one in (code, *above) for phecode in phecodes.get(one, ()) if phecode in typical)
        if parent := next((one for one in above if one in known), None):
            found[code] = StandIn(parent, "parent")
        elif relative := next(shared, None):
            found[code] = StandIn(relative, "phecode")
    return found


def _commonest_codes(vocabulary: Vocabulary, phecodes: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """A code that means just this phecode comes before a commoner one that only rolls up to it."""
    candidates = sorted(
        (place > 0, -people, code, phecode)
        for code, people in zip(vocabulary.names, vocabulary.people, strict=True)
        for place, phecode in enumerate(phecodes.get(code, ()))
    )
    return {phecode: code for *_, code, phecode in reversed(candidates)}
