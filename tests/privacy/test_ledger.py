import math
import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cohortveil.errors import InputError
from cohortveil.privacy.ledger import BudgetExceeded, Ledger
from tests.learn.tables import planned, recipe_with


def guarantee(unit="patient", **settings):
    return planned(recipe_with(epsilon=1, **settings), 5000, unit).guarantee()


def entered(ledger, spent, limit=None):
    ledger.enter("model", spent, limit)
    return ledger.read().totals()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "study.ledger.json")


def test_totals_compose_mechanisms(ledger):
    assert ledger.read().totals() == ()
    assert entered(ledger, guarantee(), limit=1)[0].epsilon == guarantee().epsilon
    (total,) = entered(ledger, guarantee(batch_size=500))
    assert (total.unit, total.models, total.delta) == ("patient", 2, 1e-5)
    assert math.sqrt(2) < total.epsilon < 1.5
    assert stat.S_IMODE(ledger.path.stat().st_mode) == 0o600


def test_training_past_the_limit_is_refused_and_not_entered(ledger):
    entered(ledger, guarantee(), limit=1.2)
    with pytest.raises(BudgetExceeded) as refusal:
        entered(ledger, guarantee(), limit=1.2)
    assert refusal.value.value == pytest.approx(1.47, abs=0.005)
    assert len(ledger.read().entries) == 1


def test_units_never_mix(ledger):
    entered(ledger, guarantee())
    with pytest.raises(BudgetExceeded):
        entered(ledger, guarantee("record"), limit=100)
    totals = entered(ledger, guarantee("record"))
    assert [(total.unit, round(total.epsilon, 2)) for total in totals] == [
        ("patient", 1),
        ("record", 1),
    ]


def test_a_plain_model_makes_the_total_unbounded(ledger):
    with pytest.raises(BudgetExceeded):
        entered(ledger, None, limit=100)
    entered(ledger, None)
    assert [total.epsilon for total in entered(ledger, guarantee())] == [math.inf]


def test_a_larger_delta_cannot_make_room_under_the_limit(ledger):
    entered(ledger, guarantee(delta=1e-9), limit=1)
    further = planned(recipe_with(epsilon=0.5, delta=1e-4), 5000, "patient").guarantee()
    with pytest.raises(BudgetExceeded, match="ledger_delta_used"):
        entered(ledger, further, limit=1)
    assert ledger.read().totals()[0].delta == 1e-9


def test_the_delta_stays_the_same_until_it_is_used_up(ledger):
    assert {entered(ledger, guarantee())[0].delta for _ in range(19)} == {1e-5}
    with pytest.raises(BudgetExceeded, match="ledger_delta_used"):
        entered(ledger, guarantee())
    assert entered(ledger, guarantee(delta=1e-7))[0].models == 20


def test_a_delta_that_suited_a_pilot_is_refused_for_a_large_cohort(ledger):
    entered(ledger, guarantee())
    with pytest.raises(BudgetExceeded, match="ledger_delta_large"):
        entered(ledger, planned(recipe_with(epsilon=1), 200_000, "patient").guarantee())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_two_users_of_one_group_share_a_ledger():
    def enter_as(user):
        if (child := os.fork()) == 0:
            try:
                os.setgroups([4242])
                os.setgid(user)
                os.setuid(user)
                ledger.enter(str(user), spent, None)
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    with tempfile.TemporaryDirectory() as folder:
        ledger, spent = Ledger(Path(folder, "ledger.json")), guarantee()
        os.chown(folder, -1, 4242)
        Path(folder).chmod(0o770)
        ledger.enter("root", spent, None)
        enter_as(4001)  # not yet shared, and never taken for an empty ledger
        os.chown(ledger.path, -1, 4242)
        ledger.path.chmod(0o660)
        for user in (4002, 4003, 4002):
            enter_as(user)
        assert [entry.model for entry in ledger.read().entries] == ["root", "4002", "4003", "4002"]


def test_a_ledger_that_is_shared_through_a_link_stays_one_ledger(ledger, tmp_path):
    entered(ledger, guarantee())
    (tmp_path / "link.json").symlink_to(ledger.path)
    entered(Ledger(tmp_path / "link.json"), guarantee())
    with pytest.raises(BudgetExceeded):
        entered(ledger, guarantee(), limit=1.6)


@pytest.mark.parametrize(("limit", "admitted"), [(None, 16), (2.0, 3)])
def test_trainings_at_once_neither_lose_an_entry_nor_pass_the_limit(ledger, limit, admitted):
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(entered, Ledger(ledger.path), guarantee(), limit) for _ in range(16)]
    assert sum(attempt.exception() is None for attempt in tries) == admitted
    assert ledger.read().totals()[0].models == admitted
    assert math.isfinite(ledger.read().totals()[0].epsilon)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 3}', "format 3"),
    ],
)
def test_a_bad_ledger_is_never_taken_for_an_empty_one(ledger, text, cause):
    ledger.path.write_text(text)
    with pytest.raises(InputError, match=cause):
        entered(ledger, guarantee())
    assert ledger.path.read_text() == text


def test_a_place_that_cannot_hold_a_ledger(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--ledger"):
        entered(Ledger(tmp_path / "file" / "ledger.json"), guarantee())


def test_a_read_only_folder(ledger, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)  # chmod doesn't stop root
    with pytest.raises(InputError, match=r"Permission denied.*--ledger"):
        entered(ledger, guarantee())


def test_a_format_1_ledger_still_adds_up_the_same():
    (total,) = Ledger(Path(__file__).parents[1] / "fixtures/format1/ledger.json").read().totals()
    assert (total.unit, total.models, total.delta) == ("patient", 2, 1e-5)
    assert total.epsilon == pytest.approx(1.47, abs=0.005)
