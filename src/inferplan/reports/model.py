"""What a report is made of. A sentence may be a Note, whose settings each front spells in its own way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from inferplan.answers.evidence import Evidence
    from inferplan.answers.price import Price


@dataclass(frozen=True)
class Styled:
    text: str
    tone: str = ""  # strong, quiet, good, caution, bad or accent


@dataclass(frozen=True)
class Ranged:
    """A prediction with its range, such as `216 ms` and `103 to 519`."""

    value: str
    bounds: str


@dataclass(frozen=True)
class Series:
    """The name of a chart's line number `index`, which a page shows with its colour."""

    text: str
    index: int


@dataclass(frozen=True)
class Link:
    """To a page elsewhere on the web. A terminal shows the address."""

    text: str
    url: str


Piece: TypeAlias = str | Styled | Ranged | Series | Link
Text: TypeAlias = Piece | Sequence[Piece]
Fact: TypeAlias = tuple[str, Text]


def pieces(text: Text) -> Sequence[Piece]:
    return [text] if isinstance(text, Piece) else text


def in_plain_words(text: Text) -> str:
    return "".join(
        piece if isinstance(piece, str) else piece.value if isinstance(piece, Ranged) else piece.text
        for piece in pieces(text)
    )


@dataclass(frozen=True)
class Figure:
    """One of the few numbers that an answer leads with. `detail` reads on from the value."""

    label: str
    value: str | Ranged
    detail: str = ""


@dataclass(frozen=True)
class Facts:
    rows: Sequence[Fact]


@dataclass(frozen=True)
class Table:
    """The first column names the rows. A header may have line breaks. A column with nothing in it is left out."""

    name: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Text]]
    align: str = ""  # l for words and r for figures; by default, figures after the first column
    drop: Sequence[int] = ()  # the columns that a narrow terminal may leave out, in that order

    @property
    def filled(self) -> list[int]:
        return [at for at in range(len(self.headers)) if not at or any(row[at] for row in self.rows)]

    def holds_words(self, column: int) -> bool:
        return self.align[column] == "l" if self.align else column == 0


@dataclass(frozen=True)
class Bullets:
    sentences: Sequence[str]
    is_arithmetic: bool = False  # a page then sets off the quantities


@dataclass(frozen=True)
class Command:
    """A line to copy into a shell."""

    title: str
    text: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Suggestion:
    """Other settings to ask with: a command in a terminal, and a button on a page. None clears a setting."""

    action: str
    outcome: str
    changes: Mapping[str, Any]  # empty if no setting can say it


@dataclass(frozen=True)
class Suggestions:
    items: Sequence[Suggestion]


@dataclass(frozen=True)
class FollowUp:
    """Another question, for a page to link to. Unless `values` names a model, it is about the same one."""

    label: str
    question: str
    values: Mapping[str, Any]
    notes: Sequence[str] = ()  # what could not be carried over as it is


@dataclass(frozen=True)
class FollowUps:
    items: Sequence[FollowUp]


@dataclass(frozen=True)
class Download:
    label: str
    file_name: str
    text: str
    notes: Sequence[str] = ()  # what to know before using it


@dataclass(frozen=True)
class Downloads:
    """Files for a page to offer, built only there. A terminal has flags that write them."""

    build: Callable[[], Sequence[Download]]


@dataclass(frozen=True)
class Chart:
    name: str
    figure: dict[str, Any]  # from `charts`
    description: str  # for those who cannot see it
    title: str = ""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    behind: float  # a second value, to compare it with


@dataclass(frozen=True)
class Bars:
    bars: Sequence[Bar]
    names: tuple[str, str]  # of the two values
    limit: float
    limit_name: str


@dataclass(frozen=True)
class Charts:
    """Built only for a page, since some run the simulation again. A terminal draws only a `price_curve` or `bars`."""

    build: Callable[[], Sequence[Chart]]
    caption: str = ""
    price_curve: "Price | None" = None
    bars: Bars | None = None


@dataclass(frozen=True)
class MemoryBar:
    used_gib: Mapping[str, float]  # by what: the weights, the runtime and the KV cache
    free_gib: float | None  # of the KV pool; None if the parts are more than is usable
    usable_gib: float
    total_gib: float


@dataclass(frozen=True)
class Stage:
    """Equal replicas, on a request's way."""

    role: str  # "prefill", "decode", or empty where they do both
    title: str
    gpus: str  # of each
    layout: str


@dataclass(frozen=True)
class Share:
    """The GPUs that one replica has of a machine."""

    role: str  # that of a stage, or "idle"
    gpus: int


@dataclass(frozen=True)
class Machines:
    """So many alike. With a `span` above 1, that is how many replicas each take so many machines."""

    name: str
    count: int
    span: int
    shares: Sequence[Share]


@dataclass(frozen=True)
class Fleet:
    """A diagram on a page, and a line or two in a terminal."""

    router: str  # empty if there is none
    stages: Sequence[Stage]
    machines: Callable[[], Sequence[Machines]]  # built only for a page
    network: str  # what it is and what crosses it; empty if only requests do
    is_plain: bool  # whole replicas in whole machines, which a terminal has described already


@dataclass(frozen=True)
class Playback:
    """One request, for a page to play at its pace."""

    ttft_ms: float
    tpot_ms: float
    output_tokens: int
    caption: str


@dataclass(frozen=True)
class Fold:
    """Closed on a page. A terminal shows it only if the switch `key` is given."""

    title: str
    key: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    about: str = ""
    side_by_side: bool = False


Block: TypeAlias = (
    Facts
    | Table
    | Bullets
    | Command
    | Suggestions
    | FollowUps
    | Downloads
    | Charts
    | MemoryBar
    | Fleet
    | Playback
    | Fold
    | Section
)


@dataclass(frozen=True)
class Report:
    title: str
    subject: str  # what it is about, in a line
    headline: Text  # a clause, which follows the verdicts
    verdicts: Sequence[Styled] = ()
    lead: Sequence[str] = ()  # sentences that go on from the headline
    alerts: Sequence[str] = ()  # warnings to read before anything else
    figures: Sequence[Figure] = ()
    asked: Sequence[Fact] = ()  # the load and the target
    setup: Sequence[Fact] = ()  # the subject in full, which a terminal shows in its place
    body: Sequence[Block] = ()
    evidence: Mapping[str, "Evidence"] = field(default_factory=dict)  # by the name of what it is about
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # what was assumed
    appendices: Sequence["Report"] = ()  # for a page, each compared answer in full
