"""Phecodes for the ICD codes that a published map leaves out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from phevec.etl.phecodes import icd
from phevec.etl.phecodes.definitions import finest

Phecodes = frozenset[str]
"""Of one code, after rollup."""
CodeMap = Mapping[str, Phecodes]
_NONE: Phecodes = frozenset()


class Derived(NamedTuple):
    phecodes: Phecodes
    origin: str


def derive(published: Mapping[str, CodeMap], restored: Phecodes = _NONE) -> dict[str, dict[str, Derived]]:
    """For the codes that the packages list, by vocabulary. It takes seconds, so `write_additions` keeps the result.

    `restored` are phecodes that were cut from the ICD-10-CM map, with all their codes.
    """
    found = {}
    for vocabulary, known in published.items():
        derived = _icd10cm(published, restored) if vocabulary == "ICD10CM" else _by_parents(vocabulary, published)
        found[vocabulary] = derived | _by_children(vocabulary, known, derived, published.get("ICD10", {}))
    return found


def derive_unlisted(vocabulary: str, codes: Iterable[str], known: CodeMap) -> dict[str, Phecodes]:
    """For codes that the packages do not list: those of a later year, or of a national edition of WHO's ICD-10."""
    if not (unlisted := set(codes) - icd.tabular_names(vocabulary).keys()):
        return {}
    billable = icd.billable(vocabulary)
    categories = {code[:3] for code in known}
    tree = _Tree(known, (code for code in billable if code[:3] in categories))
    found = {}
    for code in unlisted:
        subdivided = billable.intersection(icd.headings(code))
        if subdivided.issubset(known) if subdivided else _is_open(vocabulary, code):
            found[code] = tree.inherited(code)
    return {code: phecodes for code, phecodes in found.items() if phecodes}


class _Tree:
    """One vocabulary's part of a map, by heading."""

    def __init__(self, known: CodeMap, considered: Iterable[str]) -> None:
        """`considered` are the codes that the map's authors saw. One that they left out speaks against a heading."""
        self._known = known
        self._below: dict[str, list[Phecodes]] = defaultdict(list)
        for code in {*known, *considered}:
            for heading in icd.headings(code):
                self._below[heading].append(known.get(code, _NONE))

    def inherited(self, code: str) -> Phecodes:
        """From the nearest heading that says anything: its own phecodes, or else those that its codes share."""
        for heading in icd.headings(code):
            below = self._below.get(heading, [])
            if heading in self._known:
                # A heading's phecode may be right for few of its codes, as hemoptysis is for R04.
                return self._known[heading] & _of_most(below) if len(below) > 1 else self._known[heading]
            if len(below) > 1:
                return _agreed(below)
        return _NONE


def _by_parents(vocabulary: str, published: Mapping[str, CodeMap]) -> dict[str, Derived]:
    known, derived = published[vocabulary], {}
    tree = _Tree(known, icd.billable(vocabulary))
    modified = published.get("ICD10CM", {}) if vocabulary == "ICD10" else {}
    for code in icd.billable(vocabulary) - set(known):
        inherited = tree.inherited(code) if _is_open(vocabulary, code) else _NONE
        if phecodes := inherited & modified.get(code, inherited):
            derived[code] = Derived(phecodes, "parent")
    return derived


def _icd10cm(published: Mapping[str, CodeMap], restored: Phecodes) -> dict[str, Derived]:
    of_2016, known = icd.icd9_equivalents(), dict(published["ICD10CM"])
    tree, derived = _Tree(published["ICD10CM"], of_2016), {}
    # Codes of 2016 first, retired ones too, since later codes take after them.
    for code in sorted({*of_2016, *icd.billable("ICD10CM")} - set(known), key=lambda code: (code not in of_2016, code)):
        old = code if code in of_2016 else next((one for one in _forerunners(code) if one in of_2016), "")
        by_icd9 = Derived(_by_icd9(old, published["ICD9CM"]), "ICD-9 equivalent")
        by_parent = Derived(tree.inherited(code), "parent")
        if old in known:
            found = Derived(known[old], "replaced code")
        elif code < "S":
            by_who = Derived(published.get("ICD10", {}).get(code[:5], _NONE), "WHO equivalent")
            found = _reconciled(by_icd9, by_who, by_parent, restored)
        else:
            # Here a heading says little of its codes: a fracture's has its nonunion, a poisoning's its underdosing.
            is_new_injury = not old and code < "U" and not icd.tabular_names("ICD10CM")[code].startswith("Underdosing")
            found = by_parent if is_new_injury else by_icd9
        if found.phecodes:
            derived[code], known[code] = found, found.phecodes
    return derived


def _by_icd9(code: str, icd9: CodeMap) -> Phecodes:
    ways = [_NONE.union(*(icd9.get(part, _NONE) for part in way)) for way in icd.icd9_equivalents().get(code, ())]
    if any(ways):
        return _agreed(ways)
    # For most injuries, ICD-9 can say no more of a later encounter than "aftercare".
    return _by_icd9(f"{code[:-1]}A", icd9) if len(code) == len("S72.001D") and code.endswith("D") else _NONE


def _reconciled(by_icd9: Derived, by_who: Derived, by_parent: Derived, restored: Phecodes) -> Derived:
    """The finest candidate where they lie in one line, and otherwise what they share, which may be nothing."""
    # No published heading can have a restored phecode, so the parent's word says nothing against one.
    candidates = [one for one in (by_icd9, by_who) if one.phecodes]
    if any(one.phecodes & restored for one in candidates):
        return candidates[0]
    candidates += [by_parent] if by_parent.phecodes else []
    if not candidates:
        return by_parent
    shared = frozenset.intersection(*(one.phecodes for one in candidates))
    first = candidates[0]
    if all(one.phecodes <= first.phecodes for one in candidates) and len(finest(first.phecodes)) == len(finest(shared)):
        return first
    return Derived(shared, first.origin)


def _by_children(vocabulary: str, known: CodeMap, derived: Mapping[str, Derived], who: CodeMap) -> dict[str, Derived]:
    """Headings, such as three-character codes, get what their codes agree on."""
    below: dict[str, list[Phecodes]] = defaultdict(list)
    for code in icd.billable(vocabulary):
        for heading in icd.headings(code):
            below[heading].append(known.get(code) or (derived[code].phecodes if code in derived else _NONE))
    found = {}
    for heading, children in below.items():
        # ICD-10-CM fills a short code with X before its seventh character, and S01.0X is no heading.
        is_heading = vocabulary != "ICD10CM" or heading in icd.tabular_names(vocabulary)
        # Most of Z37's codes are twins or more, and most births are not.
        is_open = _is_open(vocabulary, heading) or (vocabulary == "ICD10CM" and all(children))
        if heading in known or heading in derived or not (is_heading and is_open):
            continue
        if shared := _agreed(children):
            found[heading] = Derived(shared, "children")
        elif vocabulary == "ICD10CM" and (usual := who.get(heading, _NONE) & _of_most(children)):
            found[heading] = Derived(usual, "WHO equivalent")
    return found


def _is_open(vocabulary: str, code: str) -> bool:
    """The maps leave out most supplementary codes and external causes on purpose, so their neighbours say nothing."""
    return code[0] not in ("VE" if vocabulary == "ICD9CM" else "VWXYZ")


def _forerunners(code: str) -> Iterable[str]:
    """The shorter codes that this one may have subdivided: O35.0XX1 for O35.00X1, and E11.321 for E11.3211."""
    for heading in icd.headings(code):
        yield heading
        if len(code) == len("O35.00X1"):
            yield (heading if "." in heading else f"{heading}.").ljust(len(code) - 1, "X") + code[-1]


def _agreed(sets: Sequence[Phecodes]) -> Phecodes:
    """What all that have phecodes share, if they are the majority."""
    return _of_most(sets).intersection(*filter(None, sets))


def _of_most(sets: Sequence[Phecodes]) -> Phecodes:
    counts = Counter(phecode for phecodes in sets for phecode in phecodes)
    return frozenset(phecode for phecode, count in counts.items() if 2 * count > len(sets))
