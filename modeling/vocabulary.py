"""The tokens that a model knows, and how codes become tokens."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.code_spelling import DRUGS, LABS
from phevec.histories import TRAITS, Histories, offsets_of, run_starts, spans
from phevec.modeling.lineage import PHECODE, lineage

UNKNOWN = 0
"""The token of every code, and the level of every trait, that too few training people have."""
UNKNOWN_NAME = "UNKNOWN:UNKNOWN"

VocabularyKind = Literal["codes", "phecodes", "categories", "lineage"]
"""A vocabulary of lineages has codes, their parents and their phecodes. Histories keep their own codes under it."""


@dataclass(frozen=True)
class Vocabulary:
    """Methods that need padding or mask tokens number them from `len(vocabulary)`."""

    names: Sequence[str]
    """Token names: `UNKNOWN_NAME`, then the rest in alphabetical order."""
    people: Sequence[int]
    """Training people who have each token; 0 for the unknown token."""
    levels: Mapping[str, Sequence[str]]
    """The known values of each trait."""
    kind: VocabularyKind = "codes"
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The phecodes or categories of each code. Where tokens are codes, only of those that are known."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """At a site that codes differently, the known code that is read in place of an unknown one."""
    unseen: Sequence[str] | None = None
    """Of DRUG and LAB, those that no training event had. Models of phevec 0.1 do not record it."""

    @classmethod
    def fit(
        cls,
        training: Iterable[Histories],
        min_people: int,
        kind: VocabularyKind = "codes",
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """Keep the tokens and trait values of at least `min_people`, since a model may leave the site."""
        groups = groups or {}
        every_group = sorted({name for names in groups.values() for name in names})
        grouping = cls((UNKNOWN_NAME, *every_group), (), {}, kind, groups, unseen=())
        holders: Counter[str] = Counter()
        traits: dict[str, Counter[str]] = {name: Counter() for name in TRAITS}
        unseen, lineage_of = [DRUGS, LABS], cache(partial(lineage, phecodes=groups))
        for histories in training:
            unseen = [name for name in unseen if not _is_of(histories, [name]).any()]
            batch = histories if kind == "codes" else grouping.tokenize(histories)
            person, token, found = *_held(batch.person, batch.token), batch.names
            if kind == "lineage":
                lines = pa.array(map(lineage_of, found.to_pylist()), pa.list_(pa.string()))
                coded, offsets = lines.flatten().dictionary_encode(), lines.offsets.to_numpy()
                sizes = np.diff(offsets)[token]
                person, token = _held(np.repeat(person, sizes), coded.indices.to_numpy()[spans(offsets[token], sizes)])
                found = coded.dictionary
            holders.update(dict(zip(found.to_pylist(), np.bincount(token, minlength=len(found)).tolist(), strict=True)))
            for name, counter in traits.items():
                counter.update(batch.traits[name])
        del holders[UNKNOWN_NAME]
        names = _common(holders, min_people)
        return replace(
            grouping,
            names=(UNKNOWN_NAME, *names),
            people=(0, *(holders[name] for name in names)),
            levels={name: _common(counter, min_people) for name, counter in traits.items()},
            groups=_known_groups(groups, names, kind),
            unseen=unseen,
        )

    def joined(self, earlier: Self, groups: Mapping[str, Sequence[str]]) -> Self:
        """With an `earlier` model's tokens too, and its counts where it has them. `groups` are as in `fit`."""
        people = dict(zip([*self.names, *earlier.names], [*self.people, *earlier.people], strict=True))
        names, groups = sorted(people.keys() - {UNKNOWN_NAME}), {**earlier.groups, **groups}
        return replace(
            self,
            names=(UNKNOWN_NAME, *names),
            people=(0, *(people[name] for name in names)),
            groups=_known_groups(groups, names, self.kind),
            unseen=[name for name in self.ignored if name in earlier.ignored],
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def reads_map(self) -> bool:
        """Whether `groups` come from the phecode map."""
        return self.kind in ("phecodes", "lineage")

    @cached_property
    def ignored(self) -> tuple[str, ...]:
        """The vocabularies that the model was trained without. It reads histories as if they had no such event."""
        unrecorded = (DRUGS, LABS) if self.kind in ("codes", "lineage") else ()
        known = {name.partition(":")[0] for name in self.names}
        return tuple(name for name in (unrecorded if self.unseen is None else self.unseen) if name not in known)

    def is_read(self, histories: Histories) -> np.ndarray:
        """For each event, whether it is not `ignored`."""
        return ~_is_of(histories, self.ignored)

    def without_ignored(self, histories: Histories) -> Histories:
        """Somebody who has no other event keeps their last, as an unknown code, since a comparison needs a vector."""
        if (kept := self.is_read(histories)).all():
            return histories
        is_emptied = (np.bincount(histories.person[kept], minlength=len(histories)) == 0) & (histories.lengths > 0)
        kept[histories.offsets[1:][is_emptied] - 1] = True
        return histories.only(kept)

    def reading(self, code: str) -> Literal["itself", "parent", "phecode", "unknown"]:
        """What the model sees of a code, without a stand-in."""
        if self.kind == "lineage" and (tokens := self.lineage_of(code)):
            nearest = self.names[tokens[0]]
            return "itself" if nearest == code else "phecode" if nearest.startswith(PHECODE) else "parent"
        return "unknown" if code not in self.tokens_of else "phecode" if self.kind == "phecodes" else "itself"

    @cached_property
    def tokens_of(self) -> Mapping[str, Sequence[str]]:
        """The codes that are known without a stand-in, each with its tokens."""
        return {name: (name,) for name in self.names[1:]} if self.kind in ("codes", "lineage") else self.groups

    def tokenize(self, histories: Histories) -> Histories:
        """The same histories in this vocabulary's tokens. Every event `without_ignored` gives one or more."""
        histories = self.without_ignored(histories)
        if self.kind == "lineage":
            return histories
        _, offsets, tokens = self._lookup
        entry = self._entries(histories)
        counts = np.diff(offsets)[entry]
        return histories.with_events(
            np.repeat(histories.person, counts),
            np.repeat(histories.day, counts),
            tokens[spans(offsets[entry], counts)],
            self._names,
            moved_to=offsets_of(counts)[:-1],
        )

    def unknown_events(self, histories: Histories) -> np.ndarray:
        """For each person, the events whose code has no token of its own."""
        histories = self.without_ignored(histories)
        if self.kind == "lineage":
            is_unknown = np.array([not self.lineage_of(code) for code in histories.names.to_pylist()])[histories.token]
        else:
            is_unknown = self._entries(histories) == len(self._lookup[0])
        return np.bincount(histories.person[is_unknown], minlength=len(histories))

    def lineage_of(self, code: str) -> list[int]:
        """The tokens among a code, its parents and its phecodes. There may be none."""
        if code not in self._lineages:
            self._lineages[code] = [self._ids[name] for name in lineage(code, self.groups) if self._ids.get(name)]
        return self._lineages[code]

    def trait_ids(self, histories: Histories, trait: str) -> np.ndarray:
        """Each person's level of a trait, from 1 to `len(levels[trait])`, or `UNKNOWN`."""
        ids = {level: number for number, level in enumerate(self.levels[trait], start=1)}
        return np.array([ids.get(value, UNKNOWN) for value in histories.traits[trait]], dtype=np.int64)

    def _entries(self, histories: Histories) -> np.ndarray:
        codes = self._lookup[0]
        return pc.index_in(histories.names, codes).fill_null(len(codes)).to_numpy()[histories.token]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @cached_property
    def _lineages(self) -> dict[str, list[int]]:
        return {}

    @cached_property
    def _names(self) -> pa.StringArray:
        return pa.array(self.names, pa.string())

    @cached_property
    def _lookup(self) -> tuple[pa.StringArray, np.ndarray, np.ndarray]:
        """Known codes, and the tokens of each; one more entry at the end serves all other codes."""
        groups = {**self.tokens_of, **{code: self.tokens_of[known] for code, known in self.stand_ins.items()}}
        tokens = [*([self._ids[name] for name in names] for names in groups.values()), [UNKNOWN]]
        offsets = offsets_of(np.array([len(entry) for entry in tokens]))
        return pa.array(list(groups), pa.string()), offsets, np.array([token for entry in tokens for token in entry])


def _known_groups(
    groups: Mapping[str, Sequence[str]], names: Sequence[str], kind: VocabularyKind
) -> dict[str, Sequence[str]]:
    if kind == "codes":
        return {code: groups[code] for code in names if code in groups}
    known = set(names)
    return {code: kept for code, found in groups.items() if (kept := sorted(known.intersection(found)))}


def _is_of(histories: Histories, vocabularies: Sequence[str]) -> np.ndarray:
    """For each event, whether its code is of one of these."""
    found = np.zeros(len(histories.names), bool)
    for name in vocabularies:
        found |= pc.starts_with(histories.names, f"{name}:").to_numpy(zero_copy_only=False)
    return found[histories.token] if found.any() else np.zeros(len(histories.token), bool)


def _held(person: np.ndarray, token: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs."""
    width = int(token.max(initial=0)) + 1
    pairs = np.sort(person * width + token)
    return np.divmod(pairs[run_starts(pairs)], width)


def _common(counts: Counter[str], minimum: int) -> tuple[str, ...]:
    return tuple(sorted(name for name, count in counts.items() if count >= minimum))
