"""The time and peak memory of each stage."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from cohortveil.findings import Findings, Measure

_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class StageCost:
    stage: str
    seconds: float
    peak_memory: int
    """The most bytes that the process held during the stage."""


class Meter:
    """Collects the costs of the stages that run inside `with meter.stage(name)`."""

    def __init__(self) -> None:
        self.costs: list[StageCost] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        process = psutil.Process()
        finished = threading.Event()
        peak = process.memory_info().rss

        def watch() -> None:
            nonlocal peak
            while not finished.wait(_SAMPLE_SECONDS):
                peak = max(peak, process.memory_info().rss)

        watcher = threading.Thread(target=watch, daemon=True)
        start = time.perf_counter()
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
        seconds = time.perf_counter() - start
        self.costs.append(StageCost(name, seconds, max(peak, process.memory_info().rss)))


def measure_costs(costs: Iterable[StageCost]) -> Findings:
    """For each stage, its seconds summed over runs and its highest peak."""
    by_stage = defaultdict(list)
    for cost in costs:
        by_stage[cost.stage].append(cost)
    measures = []
    for stage, repeats in by_stage.items():
        seconds = sum(cost.seconds for cost in repeats)
        peak = max(cost.peak_memory for cost in repeats)
        measures.append(Measure("cost", "seconds", seconds, method=stage))
        measures.append(Measure("cost", "peak_memory", peak, method=stage))
    return Findings(tuple(measures))
