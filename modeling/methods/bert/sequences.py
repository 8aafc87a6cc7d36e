"""Histories as a BERT reads them: the latest codes with their markers and context, and their masking."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch.nn import functional as F

from phevec.histories import UNKNOWN_TRAIT, Histories, offsets_of, run_starts, spans, year_of
from phevec.modeling.layers.packing import Packing
from phevec.modeling.layers.transformer import PackedTransformer
from phevec.modeling.methods.bert.layouts import SequenceLayout
from phevec.modeling.methods.bert.network import CLS, MASK, SEP, Bert, Masked, Sequences
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_FEWEST_PEOPLE = 11
"""Behind an age, year, visit number or position that gets an embedding of its own."""
_MASK_SHARE, _RANDOM_SHARE = 0.8, 0.1


def latest(histories: Histories, codes: int) -> Histories:
    start = np.maximum(histories.offsets[:-1], histories.offsets[1:] - codes)
    return histories.take(np.arange(len(histories)), start=start)


def ordinals(histories: Histories) -> dict[str, np.ndarray]:
    """The numbers that a layout may add to each event. Visits and positions count from 0."""
    first = histories.offsets[histories.person]
    visits = np.cumsum(run_starts(histories.person, histories.day))
    visit = visits - visits[first]
    return {
        "age": (histories.age_days / 365.25).astype(np.int64),
        "year": year_of(histories.day),
        "visit": visit,
        "position": np.arange(len(first)) - first,
        "segment": visit % 2,
    }


def nearest(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the position of the closest of the sorted `known`."""
    return np.searchsorted((known[:-1] + known[1:]) / 2, values)


@dataclass(frozen=True)
class Sequencer:
    vocabulary: Vocabulary
    layout: SequenceLayout
    max_codes: int
    known: Mapping[str, np.ndarray]
    """The values of each ordinal that training saw enough of. Any other is read as the nearest of them, so that
    next year's events, or an age or a visit beyond the training data, never meet an untrained embedding."""

    @classmethod
    def fit(cls, vocabulary: Vocabulary, layout: SequenceLayout, max_codes: int, training: Iterable[Histories]) -> Self:
        holders: dict[str, Counter[int]] = {name: Counter() for name in (*layout.ordinals, "visit")}
        for whole in training:
            histories = latest(whole, max_codes)
            values = ordinals(histories)
            for name, counter in holders.items():
                held = np.unique(values[name].astype(np.int64) * len(histories) + histories.person) // len(histories)
                counter.update(held.tolist())
        return cls(vocabulary, layout, max_codes, {name: _common(counter) for name, counter in holders.items()})

    @property
    def context_rows(self) -> list[int]:
        layout = self.layout
        levels = [*(self.known[name] for name in layout.ordinals), *(self.vocabulary.levels[t] for t in layout.traits)]
        return [len(values) + 1 for values in levels]

    def network(self, layers: int, width: int, heads: int, feed_forward: int, dropout: float) -> Bert:
        """A new one, with a table for each kind of context."""
        people = self.vocabulary.people
        return Bert(
            PackedTransformer(layers, width, heads, feed_forward, dropout, F.gelu),
            width,
            dropout,
            # The vocabulary does not count the unknown token's people.
            token_frequencies=[max(sum(people) / len(people), 1.0), *people[1:]],
            context_rows=self.context_rows,
            sinusoidal_visits=len(self.known["visit"]) if self.layout.sinusoidal_visits else 0,
        )

    def sequences(self, whole: Histories) -> Sequences:
        histories = latest(whole, self.max_codes)
        event, token = self._slots(histories)
        values = ordinals(histories)
        rows = {name: nearest(known, values[name]) for name, known in self.known.items()}
        context = [rows[name] + 1 for name in self.layout.ordinals]
        context += [self._trait_rows(histories, trait)[histories.person] for trait in self.layout.traits]
        return Sequences(
            torch.from_numpy(token),
            torch.from_numpy(np.column_stack(context)[event]),
            torch.from_numpy(rows["visit"][event]),
            torch.from_numpy(token < len(self.vocabulary)),
            Packing.of(np.bincount(histories.person[event])),
        )

    def masked(
        self, histories: Histories, share: float, random: np.random.Generator, always_hide: bool = False
    ) -> Masked:
        """Choose `share` of the codes. 80% become MASK, 10% a random code and 10% stay, unless `always_hide`."""
        # A day's codes are stored alphabetically, and in that order their positions would give a hidden code away.
        shuffled = np.lexsort((random.random(len(histories.token)), histories.day, histories.person))
        sequences = self.sequences(replace(histories, token=histories.token[shuffled]))
        codes = np.flatnonzero(sequences.is_code.numpy())
        person = sequences.packing.sequence.numpy()[codes]
        lengths = np.bincount(person)
        wanted = np.maximum(np.rint(lengths * share), 1).astype(np.int64)
        slot = codes[np.lexsort((random.random(len(codes)), person))][spans(offsets_of(lengths)[:-1], wanted)]
        token = sequences.token.numpy().copy()
        target = token[slot]
        draw = np.zeros(len(slot)) if always_hide else random.random(len(slot))
        token[slot] = np.select(
            [draw < _MASK_SHARE, draw < _MASK_SHARE + _RANDOM_SHARE],
            [len(self.vocabulary) + MASK, random.integers(len(self.vocabulary), size=len(slot))],
            target,
        )
        corrupted = sequences._replace(token=torch.from_numpy(token))
        return Masked(corrupted, torch.from_numpy(slot), torch.from_numpy(target))

    def _slots(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        """For each slot, the event whose context it has, and its token. A marker borrows its neighbour's context."""
        separators = self.layout.separators
        opens = run_starts(histories.person) & (separators != "none")
        closes = np.roll(run_starts(histories.person, histories.day) if separators == "visits" else opens, -1)
        event, kind = np.nonzero(np.column_stack([opens, np.ones_like(opens), closes]))
        markers = len(self.vocabulary)
        return event, np.choose(kind, [markers + CLS, histories.token[event], markers + SEP]).astype(np.int64)

    def _trait_rows(self, histories: Histories, trait: str) -> np.ndarray:
        # A missing value shares the row of unseen ones, so a site that never records a trait trains on that row.
        return np.where(histories.traits[trait] == UNKNOWN_TRAIT, UNKNOWN, self.vocabulary.trait_ids(histories, trait))


def _common(holders: Counter[int]) -> np.ndarray:
    enough = min(_FEWEST_PEOPLE, max(holders.values()))
    return np.array(sorted(value for value, people in holders.items() if people >= enough), dtype=np.int64)
