"""The running total of what all private products of a study have spent."""

import json
import math
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, get_args

from filelock import FileLock

from cohortveil.errors import InputError
from cohortveil.formats.ledger import StoredLedger
from cohortveil.output import publish
from cohortveil.privacy.accounting import spent_epsilon, thresholds_delta
from cohortveil.privacy.guarantee import Delta, Guarantee
from cohortveil.settings import Settings, Unit


class BudgetExceeded(Exception):
    """A product was refused. `key` is `epsilon` or `delta`, and `value` is past `limit`."""

    def __init__(self, reason: str, key: str, value: float | None, limit: float) -> None:
        super().__init__(reason)
        self.reason, self.key, self.value, self.limit = reason, key, value, limit


class Entry(Settings):
    id: str
    model: str
    time: datetime
    guarantee: Guarantee | None
    """None for a plain model."""


@dataclass(frozen=True)
class Total:
    """What the products of one unit spend together. Any plain model makes epsilon infinite."""

    unit: Unit
    epsilon: float
    delta: float | None
    models: int


class Account(Settings):
    """What a ledger holds."""

    delta: Delta | None = None
    """That of the first private entry. Every total is at this delta."""
    entries: tuple[Entry, ...] = ()

    def totals(self) -> tuple[Total, ...]:
        plain = sum(not entry.guarantee for entry in self.entries)
        totals = [self._total(unit, plain) for unit in get_args(Unit) if self._private(unit)]
        return tuple(totals or ([Total("patient", math.inf, None, plain)] if plain else []))

    def with_entry(self, model: str, guarantee: Guarantee | None, limit: float | None) -> "Account":
        """Raises `BudgetExceeded` past `limit`, or once the delta is used up."""
        entry = Entry(id=uuid.uuid4().hex, model=model, time=datetime.now(UTC), guarantee=guarantee)
        delta = self.delta or (guarantee.delta if guarantee else None)
        after = Account(delta=delta, entries=(*self.entries, entry))
        if guarantee and delta:
            used = sum(thresholds_delta(it.mechanisms) for it in after._private(guarantee.unit))
            if used > 0.99 * delta:
                raise BudgetExceeded("ledger_delta_used", "delta", used, delta)
            if delta >= 1 / guarantee.units:
                raise BudgetExceeded("ledger_delta_large", "delta", delta, 1 / guarantee.units)
        if limit is not None:
            total, *others = after.totals()
            if others:
                raise BudgetExceeded("ledger_units", "epsilon", None, limit)
            if total.epsilon > limit:
                reason = "ledger_unbounded" if math.isinf(total.epsilon) else "ledger_total"
                raise BudgetExceeded(reason, "epsilon", total.epsilon, limit)
        return after

    def _private(self, unit: Unit) -> list[Guarantee]:
        return [it.guarantee for it in self.entries if it.guarantee and it.guarantee.unit == unit]

    def _total(self, unit: Unit, plain: int) -> Total:
        """All mechanisms composed afresh, which is far tighter than adding the epsilons."""
        guarantees = self._private(unit)
        if plain or not self.delta:
            return Total(unit, math.inf, None, len(guarantees) + plain)
        mechanisms = tuple(mechanism for one in guarantees for mechanism in one.mechanisms)
        accountants = {(one.accountant, one.orders) for one in guarantees}
        accountant, orders = accountants.pop() if len(accountants) == 1 else ("pld", None)
        epsilon = spent_epsilon(mechanisms, self.delta, accountant, orders)
        return Total(unit, epsilon, self.delta, len(guarantees))


class Ledger:
    """An account in a file. No entry is ever taken out."""

    def __init__(self, path: Path) -> None:
        # Replacing a link would split a ledger that two studies share, and its lock.
        self.path = path.expanduser().resolve()

    def read(self) -> Account:
        try:
            text = self.path.read_bytes()
        except FileNotFoundError:
            return Account()
        except OSError as error:
            raise self._unusable(error) from error
        return StoredLedger.opened(text, f"The ledger {self.path}", Account.model_validate)

    def enter(self, model: str, guarantee: Guarantee | None, limit: float | None) -> None:
        """Checking and entering are under one lock, so two jobs can't pass the limit together."""
        try:
            # The lock holds nothing, and everyone who may use the ledger must be able to take it.
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), mode=0o666):
                account = self.read().with_entry(model, guarantee, limit)
                publish(self.path.parent, {self.path.name: lambda file: self._write(account, file)})
        except OSError as error:
            raise self._unusable(error) from error

    def _write(self, account: Account, file: BinaryIO) -> None:
        """A ledger that its owner shared with a group stays shared."""
        if self.path.exists() and hasattr(os, "fchown"):
            before = self.path.stat()
            with suppress(PermissionError):  # outside the group, its permissions aren't handed on
                os.fchown(file.fileno(), -1, before.st_gid)
                os.fchmod(file.fileno(), before.st_mode & 0o666)
        stored = StoredLedger.stored(account.model_dump(mode="json"))
        file.write(json.dumps(stored, indent=1).encode())

    def _unusable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot use the ledger {self.path}: {error.strerror}. Ask its owner to let your group "
            "read and write it and its folder, or name another place with --ledger."
        )
