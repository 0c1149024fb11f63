"""The running total of what all saved models of a study have spent."""

import json
import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from filelock import FileLock

from cohortveil.errors import InputError
from cohortveil.formats.ledger import StoredLedger
from cohortveil.output import publish
from cohortveil.privacy.accounting import spent_epsilon
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.settings import Settings, Unit


class BudgetExceeded(Exception):
    """A product was refused, because it would take these totals past the limit on epsilon."""

    def __init__(self, totals: Sequence["Total"]) -> None:
        self.totals = totals


class Entry(Settings):
    id: str
    model: str
    time: datetime
    guarantee: Guarantee | None
    """None for a plain model."""


@dataclass(frozen=True)
class Total:
    """What the models of one unit spend together. Any plain model makes epsilon infinite."""

    unit: Unit
    epsilon: float
    delta: float | None
    models: int


class Ledger:
    def __init__(self, path: Path) -> None:
        # Replacing a link would split a ledger that two studies share, and its lock.
        self.path = path.expanduser().resolve()

    def entries(self) -> tuple[Entry, ...]:
        try:
            text = self.path.read_bytes()
        except FileNotFoundError:
            return ()
        return StoredLedger.opened(
            text, f"The ledger {self.path}", lambda it: tuple(Entry(**e) for e in it["entries"])
        )

    def totals(self) -> tuple[Total, ...]:
        return _totals(self.entries())

    def enter(self, model: str, guarantee: Guarantee | None, limit: float | None) -> Entry:
        """Enter a model before it is trained, unless that would pass `limit`.

        Checking and entering happen under one lock, so trainings cannot pass the limit together.
        A crash leaves the entry in place: the total may be too high, but is never too low.
        """
        entry = Entry(id=uuid.uuid4().hex, model=model, time=datetime.now(UTC), guarantee=guarantee)
        with self._locked():
            entries = (*self.entries(), entry)
            # Patient-level and record-level epsilons have no common total.
            if limit and (len(totals := _totals(entries)) > 1 or totals[0].epsilon > limit):
                raise BudgetExceeded(totals)
            self._write(entries)
        return entry

    def remove(self, entry: Entry) -> None:
        """This is right only if the model was never handed out."""
        with self._locked():
            self._write(tuple(kept for kept in self.entries() if kept.id != entry.id))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), mode=0o600):
                yield
        except OSError as error:
            raise InputError(
                f"Cannot update the ledger {self.path}: {error.strerror}. "
                "Name another place with --ledger."
            ) from error

    def _write(self, entries: tuple[Entry, ...]) -> None:
        stored = StoredLedger.stored({"entries": [it.model_dump(mode="json") for it in entries]})
        text = json.dumps(stored, indent=1).encode()
        publish(self.path.parent, {self.path.name: lambda file: file.write(text)})


def _totals(entries: Sequence[Entry]) -> tuple[Total, ...]:
    guarantees = [entry.guarantee for entry in entries if entry.guarantee]
    plain = len(entries) - len(guarantees)
    by_unit = {unit: [one for one in guarantees if one.unit == unit] for unit in get_args(Unit)}
    totals = [_total(unit, private, plain) for unit, private in by_unit.items() if private]
    return tuple(totals or ([Total("patient", math.inf, None, plain)] if plain else []))


def _total(unit: Unit, guarantees: Sequence[Guarantee], plain: int) -> Total:
    """All mechanisms composed afresh, which is far tighter than adding the epsilons."""
    if plain:
        return Total(unit, math.inf, None, len(guarantees) + plain)
    mechanisms = tuple(mechanism for one in guarantees for mechanism in one.mechanisms)
    thresholds = sum(mechanism.threshold_delta for mechanism in mechanisms)
    delta = max(min(one.delta for one in guarantees), 2 * thresholds)
    accountants = {(one.accountant, one.orders) for one in guarantees}
    accountant, orders = accountants.pop() if len(accountants) == 1 else ("pld", None)
    return Total(unit, spent_epsilon(mechanisms, delta, accountant, orders), delta, len(guarantees))
