"""The record of a task, and those of its members, rounds, reviews and settlement."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from fedtally_protocol import boxes, sharing
from fedtally_protocol.blob import Blob, Digest, digest
from fedtally_protocol.fixed_point import Scale
from fedtally_protocol.posts import Sample
from fedtally_protocol.record import Record, encode
from fedtally_protocol.terms import Size, Terms


class Phase(StrEnum):
    RECRUITING = "recruiting"
    DRAW = "draw"
    KEYS = "keys"
    DEAL = "deal"
    CONFIRM = "confirm"
    HANDOVER = "handover"
    RECEIPT = "receipt"
    PROPOSE = "propose"
    VOTE = "vote"
    SUBMIT = "submit"
    CHALLENGE = "challenge"
    PROBE = "probe"
    SUM = "sum"
    RECORD = "record"
    VALUE = "value"
    SAMPLE = "sample"
    CHECK = "check"
    RECHECK = "recheck"
    PAY = "pay"
    SETTLED = "settled"
    CANCELLED = "cancelled"


class Subject(StrEnum):
    """A floating-point result, which the leader proposes and the committee votes on."""

    DIRECTIONS = "directions"
    CURVE = "learning curve"
    BASIS = "basis"
    UTILITIES = "utilities"


Half = Literal["screening", "scoring"]


class HoldOut(Record, frozen=True):
    rows: Blob
    """Encrypted."""
    key_digest: Digest


class Materials(Record, frozen=True):
    size: Size
    batch_size: Annotated[int, Meta(ge=1)]
    """With a member's rows it gives the member's steps, and so the length to expect of its update."""
    recipe: Blob
    """The schema, the model and the training settings. The contract does not read it."""
    weights: Blob
    screening: HoldOut
    scoring: HoldOut

    def holdout(self, half: Half) -> HoldOut:
        return self.screening if half == "screening" else self.scoring


class Validator(Record, frozen=True):
    operator: str
    """The one account that acts for the organisation."""
    stake: int
    vrf_key: bytes
    key_epoch: int
    """The beacon's epoch when the key was registered. The key counts only under later beacons."""
    active: bool = True

    @property
    def stands(self) -> bool:
        """Whether it is a candidate in new tasks."""
        return self.active and self.stake > 0


class Work(Record, frozen=True):
    """What a validator has earned its fees with."""

    aggregation: int = 0
    valuation: int = 0


class Sampling(Record, frozen=True):
    """How far PoSap has come. It has no players in a task that is not sampled."""

    players: int = 0
    difficulty: int = 0
    """How near to the pooled mean a node's own must be for the bonus, in millionths."""
    nodes: tuple[str, ...] = ()
    """Those that still sample and check."""
    batch: int = 1
    step: int = 0
    """The step at which the latest samples were posted."""
    verified: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The steps of each node's samples that count."""
    caught: tuple[str, ...] = ()
    winner: str | None = None
    won_at: int | None = None
    """The batch at which the bonus was won."""


class Task(Record, frozen=True, kw_only=True):
    protocol: int
    serial: int
    context: str
    """The channel and the transaction that published the task. Everything sealed or derived is bound to it."""
    terms: Terms
    materials: Materials
    publisher: str
    publisher_organisation: str
    deadline: int
    beacon: bytes
    candidates: dict[str, Validator]
    seating: sharing.Seating
    scale: Scale
    """Provisional until recruiting ends."""

    phase: Phase = Phase.RECRUITING
    step: int = 0
    """Counts the phases so far. A post names its step, so a late one cannot land in another phase."""
    admitted: int = 0

    ranking: tuple[str, ...] = ()
    """The validators in the order of the draw, without those that failed to set up keys."""
    replaced: int = 0
    """How many times the leader has been replaced."""
    attempt: int = 0
    """The step at which the present attempt keys were posted. Deals follow at the next step."""
    share_keys: tuple[bytes, ...] = ()
    handovers: dict[Half, int] = field(default_factory=dict)
    """The step at which the committee was given each hold-out key."""
    forfeit: bool = False
    """Whether the publisher withheld the scoring key, so that its organisation is paid nothing."""

    round: int = 0
    """From 1. It is one past the last round during the valuation."""
    opened: int = 0
    subject: Subject | None = None
    failures: int = 0
    """How many leaders in a row have failed at the present subject."""
    directions: Blob | None = None
    """The verified directions of this round, or the valuation's basis. Encrypted under a hold-out key."""
    challenge: bytes = b""
    opening: Blob | None = None
    """What the contract opened last."""
    curve: Blob | None = None
    """The utility of the global model at the start and after each opened round."""
    learning: int = 0
    """How many opened rounds it took to make nearly all of that curve's gain."""
    utilities: tuple[Blob, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    work: dict[str, Work] = field(default_factory=dict)
    paid: int = 0
    """How many members have been paid. A task with many is paid over several transactions."""
    ending: Phase = Phase.SETTLED
    """The phase that follows the last payment."""

    @property
    def name(self) -> str:
        return self.terms.name

    @property
    def ended(self) -> bool:
        return self.phase in (Phase.SETTLED, Phase.CANCELLED)

    @property
    def valuing(self) -> bool:
        return self.round > self.terms.rounds

    @property
    def takes_offers(self) -> bool:
        return self.round < self.terms.rounds and self.phase is not Phase.PAY and not self.ended

    @property
    def stage(self) -> str:
        """Where the task stands, in words."""
        return (
            "valuing" if self.valuing else f"round {self.round} of {self.terms.rounds}" if self.round else "setting up"
        )

    @property
    def takes_updates(self) -> bool:
        """Members train and submit while the committee reviews the round's directions."""
        return self.phase is Phase.SUBMIT or (self.phase in (Phase.PROPOSE, Phase.VOTE) and not self.valuing)

    @property
    def half_due(self) -> Half:
        """The half of the hold-out whose key the publisher owes."""
        return "scoring" if self.valuing else "screening"

    @property
    def scoring_half(self) -> Half:
        """The screening set stands in if the publisher withholds the scoring key."""
        return "scoring" if "scoring" in self.handovers else "screening"

    @property
    def review_index(self) -> int:
        return len(self.utilities) if self.valuing else self.round

    @property
    def working_half(self) -> Half:
        """The half that the committee's present results come from."""
        return self.scoring_half if self.valuing else "screening"

    @property
    def committee(self) -> tuple[str, ...]:
        return self.ranking[: self.seating.committee]

    @property
    def majority(self) -> int:
        return len(self.committee) // 2 + 1

    @property
    def leader(self) -> str:
        return self.committee[self.replaced % len(self.committee)]

    @property
    def trustees(self) -> tuple[str, ...]:
        return self.ranking[: self.seating.trustees]

    @property
    def holders(self) -> list[tuple[str, ...]]:
        return sharing.holders(self.trustees, self.seating.colluding)

    def shares_of(self, trustee: str) -> list[int]:
        return [share for share, holders in enumerate(self.holders) if trustee in holders]

    def dealt_by(self, trustee: str) -> list[int]:
        return [share for share, holders in enumerate(self.holders) if trustee == holders[0]]

    def label(self, *parts: str | int) -> bytes:
        return boxes.label(self.context, *parts)

    @property
    def draw_input(self) -> bytes:
        """It holds nothing that the publisher can vary, so it cannot search for a committee that it likes."""
        return boxes.label("draw", self.beacon.hex(), self.serial)

    @property
    def sample_input(self) -> bytes:
        """The valuation's opening is unknown when VRF keys are staked, so nobody can search for lucky permutations."""
        return boxes.label("sample", digest(encode(self.opening)), self.sampling.batch)

    def check_input(self, samples: Mapping[str, Sample]) -> bytes:
        return self.label("check", digest(encode(samples)))

    def enter(self, phase: Phase, **changes: Any) -> Self:
        return replace(self, phase=phase, step=self.step + 1, **changes)


class Member(Record, frozen=True):
    name: str
    organisation: str
    rows: int
    resources: str
    first_round: int | None = None
    """None until the publisher admits it."""
    reputation: int = 0
    """When it was admitted."""


class Verdict(Record, frozen=True, omit_defaults=True):
    """What became of one member in one round."""

    weight: int
    reason: str | None = None
    """Why it was left out, or its weight was cut."""
    missed: bool = False
    length: int = 0
    """Of the sealed update's trainable part, in units, as estimated from the reading."""
    expected: int = 0
    """The length that the median member's update would have with this member's rows and steps."""
    contribution: int = 0
    """Under FIFL's rewards, in millionths."""


class Round(Record, frozen=True):
    number: int
    verdicts: dict[str, Verdict]
    update: Blob | None = None
    """The mean of the accepted updates, in units. A model is the initial weights plus the updates so far."""
    failure: str | None = None
    """Why the round changed nothing."""

    @property
    def weights(self) -> dict[str, int]:
        return {account: verdict.weight for account, verdict in self.verdicts.items() if verdict.weight}


class Review(Record, frozen=True):
    subject: Subject
    index: int
    """The round of directions, or the batch of utilities."""
    leader: str
    proposal: Blob | None
    votes: dict[str, bool]
    outcome: Literal["accepted", "wrong", "undecided", "silent"]


class Dispute(Record, frozen=True):
    """One utility of a node's sample, which another node says is wrong."""

    step: int
    node: str
    coalition: int
    accuser: str
    right: bool | None = None
    """What a majority found the utility to be."""


class Incident(Record, frozen=True):
    organisation: str
    what: str
    slashed: int


class Payout(Record, frozen=True, omit_defaults=True):
    shapley: float | None
    """In the metric's own units. None if the members could not be valued."""
    credits: int
    conduct: float = 1
    """From 0 to 1. The member is paid in proportion to its Shapley value times this."""
    error: float | None = None
    """The standard error of a sampled value."""
    penalty: int = 0
    """Under FIFL's rewards, what is kept of the member's deposit."""


class Settlement(Record, frozen=True):
    members: dict[str, Payout]
    fees: dict[str, int]
    refund: int
    note: str | None
    """Why the task did not run its full course."""
