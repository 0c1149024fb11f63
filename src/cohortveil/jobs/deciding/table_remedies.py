"""A strategy under which a held table may go. It is applied and decided on before it is offered."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw

from cohortveil.data.cohort import LABEL
from cohortveil.data.engine import figures
from cohortveil.data.schema import HIDDEN
from cohortveil.deid.applying import apply_strategy
from cohortveil.deid.classes import KEPT, Sizes, refined
from cohortveil.deid.release import Release
from cohortveil.deid.risk.conditions import public_findings
from cohortveil.deid.risk.measures import measure_conditions, measure_release
from cohortveil.deid.strategy import LDiversity, ReidentificationSettings, Strategy, TCloseness
from cohortveil.errors import InputError
from cohortveil.findings import Findings
from cohortveil.jobs.deciding.gate import gate
from cohortveil.jobs.deciding.products import TableProduct
from cohortveil.settings import Audience
from cohortveil.study.file import Study, unused_name
from cohortveil.study.limits import Policy

_WORTH_A_SEARCH, _MOST_SUPPRESSED = 0.1, 0.5
"""Shares of the records. Past the first, other levels are sought. The second is never offered."""
_SEARCHED_COLUMNS, _SEARCH_SECONDS, _FAILED_FEATURES = 7, 5, 2


@dataclass(frozen=True)
class TableRemedy:
    study: Study
    held: Release
    audience: Audience

    def found(self) -> dict[str, Any] | None:
        """The same levels if they remove few records, and otherwise those that a search finds."""
        passing = []
        for release in self._tried():
            if not release.hides_all and self._may_go(release):
                passing.append(release)
                if _removed(release) <= _WORTH_A_SEARCH:
                    break
        best = min(passing, key=_removed, default=None)
        return self._facts(best) if best and _removed(best) <= _MOST_SUPPRESSED else None

    @property
    def _k(self) -> int:
        risk = self.study.limits.average_risk
        k = max(self.study.policy.k(self.audience), self.held.strategy.k)
        return max(k, math.ceil(1 / risk)) if risk else k

    @property
    def _counts_all(self) -> bool:
        limit, has_quasi = self.study.limits.singled_out, self.held.plan.source.named("quasi")
        return self.audience == "public" or limit is not None or not has_quasi

    def _tried(self) -> Iterator[Release]:
        for make in (self._same_levels, self._searched_levels):
            with suppress(InputError):  # this table can't meet that strategy
                if strategy := make():
                    yield self._applied(strategy)

    def _applied(self, strategy: Strategy) -> Release:
        return apply_strategy(self.held.plan.source, strategy, self.study.study.unit)

    def _stricter(self, keep_back: list[str], **settings: Any) -> Strategy:
        """The held strategy at fixed levels, with all that the audience and the limits ask."""
        held, limits = self.held.strategy, self.study.limits
        levels = settings.pop("generalize", {**held.generalize, **self.held.levels})
        gone = [it for it in self.held.plan.source.fields if it in (*held.keep_back, *keep_back)]
        asked = {
            "k": self._k,
            "no_disclosure": bool(self.held.plan.secrets),
            "all_columns": held.all_columns or self._counts_all,
            "keep_back": gone,
            "group_rare": {name: n for name, n in held.group_rare.items() if name not in gone},
            "l_diversity": (*held.l_diversity, *([LDiversity(l=limits.l)] if limits.l else [])),
            "t_closeness": (
                *held.t_closeness,
                *([TCloseness(t=limits.t)] if limits.t is not None else []),
            ),
            "max_suppressed": None,
        }
        fixed = held.with_levels({name: it for name, it in levels.items() if name not in gone})
        return Strategy(**fixed.model_dump(exclude_defaults=True) | asked | settings)

    def _same_levels(self) -> Strategy | None:
        if self.held.local_columns:
            return None
        return self._stricter([*self._uncovered, *self._dear_features()])

    @property
    def _uncovered(self) -> list[str]:
        return list(self.held.plan.restating) if self.held.uncovered else []

    @property
    def _features(self) -> list[str]:
        """Those that k does not cover yet but must, from the fewest labels to the most."""
        fields, names = self.held.cohort.fields, self.held.cohort.named("feature")
        return sorted(names, key=lambda name: len(fields[name].values)) if self._counts_all else []

    def _dear_features(self) -> list[str]:
        """Features join the classes one by one, for as long as few records must go."""
        frame, dear = self.held.marked, list[str]()
        for name in self._features:
            if len(dear) < _FAILED_FEATURES:
                finer = refined(frame, {name: len(self.held.cohort.fields[name].values)})
                sizes = Sizes.of(finer, self.held.requirement.per_patient)
                if sizes.share(sizes.sizes < self._k) <= 0.9 * _WORTH_A_SEARCH:
                    frame = finer
                    continue
            dear.append(name)
        return dear

    def _searched_levels(self) -> Strategy:
        """The search minds k alone, which is quick. Columns that it hides are kept back."""
        quasi = self.held.cohort.named("quasi")
        room = max(_SEARCHED_COLUMNS - len(quasi), 0)
        open_columns = (*quasi, *self._features[:room])
        fixed = {n: it for n, it in self.held.strategy.generalize.items() if n not in open_columns}
        gone = [*self._features[room:], *(it for it in self._uncovered if it not in quasi)]
        alone = {"no_disclosure": False, "l_diversity": (), "t_closeness": (), "group_rare": {}}
        search = {"search": "global", "objective": "entropy", "time_limit": _SEARCH_SECONDS}
        limit = self.study.limits.suppression_rate
        search["max_suppressed"] = (
            _WORTH_A_SEARCH / 2 if limit is None else min(limit, _WORTH_A_SEARCH) / 2
        )
        found = self._applied(self._stricter(gone, generalize=fixed, **alone, **search)).levels
        declared = self.held.plan.source.named("quasi")
        gone += [it for it in open_columns if found.get(it) == HIDDEN and it not in declared]
        rare = {
            n: it
            for n, it in self.held.strategy.group_rare.items()
            if n not in (*open_columns, *gone)
        }
        return self._stricter(gone, generalize={**fixed, **found}, group_rare=rare)

    def _may_go(self, release: Release) -> bool:
        study, name = self.study, self.audience
        limits = study.limits.model_dump(exclude_none=True).keys()
        if limits & {"singled_out", "suppression_rate", "l", "t"}:
            settings = ReidentificationSettings()
            findings = measure_release(release.plan.source, release, settings, study.study.unit)
        else:
            findings = measure_conditions(release)
        findings = with_public_figures(findings, release, study.policy, name).about(name)
        decisions = gate([TableProduct(name)], findings, study.policy)[0].decisions
        return all(it.decision == "release" for it in decisions if it.audience == self.audience)

    def _facts(self, release: Release) -> dict[str, Any]:
        name, held = unused_name(self.audience, self.study.all_strategies), self.held
        shown, lost_outcomes = release.cohort.fields, None
        if release.cohort.outcome:
            label = nw.col(LABEL).cast(nw.Int64)
            gone, all_positive = figures(
                release.marked, (label * (~nw.col(KEPT)).cast(nw.Int64)).sum(), label.sum()
            )
            lost_outcomes = gone / all_positive
        return {
            "remedy": "strategy",
            "name": name,
            "toml": release.strategy.as_toml(name),
            "k": release.strategy.k,
            "removed": _removed(release),
            "lost_outcomes": lost_outcomes,
            "kept_back": [it for it in held.cohort.fields if it not in shown],
            "levels": {
                it: field.level
                for it, field in shown.items()
                if field.level != held.cohort.fields[it].level
            },
        }


def with_public_figures(
    findings: Findings, release: Release, policy: Policy, audience: Audience | None = None
) -> Findings:
    """They are counted only where a decision needs them."""
    if "public" not in ((audience,) if audience else policy.audiences):
        return findings
    return Findings.merged([findings, public_findings(release, policy.k("public"))])


def _removed(release: Release) -> float:
    return release.suppressed_records / release.source_records
