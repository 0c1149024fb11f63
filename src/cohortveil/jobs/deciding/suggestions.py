"""A local search, where it was tried and keeps clearly more than a search by entropy did."""

from contextlib import suppress
from typing import Any

from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.release import Release
from cohortveil.errors import InputError
from cohortveil.study.file import Study, unused_name

_CLEARLY_MORE = 1.25
_MOST_RECORDS = 50_000
"""On more, trying would take longer than all else, and one level for each column loses less."""


def better_local_search(study: Study, release: Release) -> dict[str, Any] | None:
    strategy = release.strategy
    is_by_entropy = (strategy.search, strategy.objective) == ("global", "entropy")
    if not is_by_entropy or release.source_records > _MOST_RECORDS:
        return None
    with suppress(InputError):
        strategy = strategy.model_copy(update={"search": "local"})
        local = apply_strategy(release.plan.source, strategy, study.study.unit)
        if local.bits.sum() > _CLEARLY_MORE * release.bits.sum():
            return {
                "toml": strategy.as_toml(unused_name("local", study.all_strategies)),
                "bits": float(local.bits.sum()),
                "global_bits": float(release.bits.sum()),
                "removed": local.suppressed_records / local.source_records,
            }
    return None
