"""What a representation must provide, and what it is given to learn from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Protocol, TypeAlias, TypeVar, Union

import numpy as np
from pydantic import Field

from phevec.histories import Histories
from phevec.modeling.settings import TokenKind
from phevec.modeling.vocabulary import Vocabulary, VocabularyKind
from phevec.settings import Settings

if TYPE_CHECKING:
    from scipy import sparse

    from phevec.modeling.training.forecast import Forecast

Split = Literal["train", "validation", "test"]
Shard = tuple[int, int]
"""A process's rank, and the number of processes."""
WHOLE = (0, 1)
Vectors: TypeAlias = Union[np.ndarray, "sparse.csr_array"]
"""One float32 row per vector."""
_ENLARGES = "Multiplies the batch, and the rate by its root. By default 1, and on a GPU up to 32 if the data is large."
BatchFactor = Annotated[int | None, Field(ge=1, le=256, description=_ENLARGES)]


class MethodSettings(Settings):
    """The base of a method's settings. Defaults are the `paper` preset."""

    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every random draw."""


class Corpus(Protocol):
    """People's histories, with the tokens of `vocabulary`. Everyone has at least one event."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def min_people(self) -> int:
        """The fewest people that anything a model stores may rest on."""

    def people(self, split: Split) -> int:
        """How many there are. Validation and test may have none."""

    def stream(self, split: Split, shuffle: tuple[int, ...] | None = None, shard: Shard = WHOLE) -> Iterator[Histories]:
        """Everyone once, in batches of up to about 2,000 people that each are a random sample.

        `shuffle`, such as `(seed, epoch)`, seeds the order of the batches. A `shard` takes every nth of them.
        """


class Journal(Protocol):
    """Where training reports to. Only aggregate figures belong here."""

    def curve(self, name: str, step: int, value: float) -> None:
        """One point of a learning curve."""

    def figure(self, name: str, value: float) -> None:
        """A final figure, which is also shown to the user."""

    def note(self, text: str) -> None:
        """Something the user should know, such as a stage left out and why."""

    checkpoint_seconds: float
    """How often a long stage should save its state."""
    forecast: "Forecast"
    """It tells the user how long training will take."""

    def save_checkpoint(self, name: str, state: bytes) -> None:
        """Keep a stage's state, in place of its earlier one."""

    def load_checkpoint(self, name: str) -> bytes | None:
        """The state that an interrupted run on the same data and settings saved, if any."""


class Encoder(ABC):
    """A fitted method. A vector is finite, not zero, and a function of one person's history alone.

    Everyone passed in has at least one event. Ages are taken at the last event that the vector sees.
    """

    is_sparse = False
    """A sparse encoder returns CSR rows with one column per token of the vocabulary, or per `column_names`."""
    years_accumulate = True
    """Whether a year's vector sees the history up to that year's end, or that year alone."""
    reads_age = False
    """Whether a vector depends on the birth date or on calendar dates, beyond their order and year."""
    learns_outcomes = False
    """Whether it is trained to predict its training people's later diagnoses and death."""

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @property
    def column_names(self) -> Sequence[str] | None:
        """Those of a sparse encoder whose columns are not the tokens."""
        return None

    @property
    def tests(self) -> Sequence[str]:
        """Those whose numbers it reads, each with its unit, as `TestResults` names them."""
        return ()

    @abstractmethod
    def encode(self, histories: Histories) -> Vectors:
        """One vector per person."""

    def encode_years(self, histories: Histories) -> Vectors:
        """One vector for each of `histories.years`, from no event after that year."""
        parts = [self.encode(batch) for batch in histories.through_each_year()]
        if not self.is_sparse:
            return np.concatenate(parts)
        from scipy import sparse

        return sparse.vstack(parts, format="csr")

    def pool_years(self, histories: Histories, yearly: Vectors) -> Vectors:
        """What `encode` would give, from the result of `encode_years`. Of `histories` it reads only the years."""
        return yearly[np.cumsum(np.bincount(histories.years.person)) - 1]

    def token_vectors(self) -> np.ndarray | None:
        """One row per token of the vocabulary, if the method has them."""
        return None

    def use_gpu(self, number: int) -> None:  # noqa: B027
        """Encode on this GPU of the host, if there is one and the method gains by it. Only for encoding."""

    def report(self, corpus: Corpus, journal: Journal) -> None:  # noqa: B027
        """Figures of how well it does what it was trained for, on the corpus's test people, if it can tell."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that was learned besides the vocabulary, as numeric arrays."""
        return {}


S = TypeVar("S", bound=MethodSettings)


@dataclass(frozen=True)
class Method(Generic[S]):
    """Reading a site file imports the module that declares a method, so that module imports no heavy library."""

    name: str
    settings: type[S]
    fit: Callable[[Corpus, S, Journal], Encoder]
    """Learns from training people, stops or chooses on validation people, and only reports on test people."""
    restore: Callable[[Vocabulary, S, Mapping[str, np.ndarray]], Encoder]
    """Rebuilds the encoder from its `arrays`."""
    reads_lineage: bool = False
    """Whether it reads each code together with its parents and phecodes."""
    adapt: Callable[[Corpus, S, Journal, Any], tuple[Encoder, S]] | None = None
    """As `fit`, going on from an encoder whose tokens the corpus also has. It returns the settings that it used."""

    def reads(self, tokens: TokenKind) -> VocabularyKind:
        """The kind of vocabulary that it needs, under the setting `tokens`."""
        return "lineage" if self.reads_lineage and tokens == "codes" else tokens


def unfitted(name: str, settings: type[S], encoder: Callable[[Vocabulary, S], Encoder]) -> Method[S]:
    """A method that learns nothing but its vocabulary."""
    return Method(
        name,
        settings,
        lambda corpus, own, _: encoder(corpus.vocabulary, own),
        lambda vocabulary, own, _: encoder(vocabulary, own),
    )


def deferred(name: str) -> Callable[..., Any]:
    """The function `MODULE:NAME`, imported when it is first called."""
    return lambda *arguments: resolve_name(name)(*arguments)
