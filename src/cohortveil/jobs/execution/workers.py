"""Running independent tasks in this process, in worker processes or on a Dask cluster."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from cohortveil.errors import InputError, import_extra

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

Progress = Callable[[str, int, int], object]
"""Told a stage's name, its finished tasks and all its tasks."""

_MOST_DEFAULT_WORKERS = 8  # each holds its own copy of the cohort
_CONNECT_SECONDS = 10


def unwatched(stage: str, done: int, total: int) -> None:
    """Progress that nobody is shown."""


@dataclass(frozen=True)
class Workers:
    """Where tasks run. Results never depend on it."""

    count: int | None = None
    scheduler: str | None = None
    progress: Progress = unwatched

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError("The number of workers must be at least 1.")

    def run(
        self,
        stage: str,
        tasks: Mapping[Key, Callable[[], Result]],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Iterator[tuple[Key, Result]]:
        """Each task's key and result, as they finish. `meanwhile` keeps this process busy."""
        import joblib

        if not tasks:
            return
        self.progress(stage, 0, len(tasks))
        with ExitStack() as stack:
            count = self.count or min(joblib.cpu_count(), _MOST_DEFAULT_WORKERS)
            if self.scheduler:
                self._connect(stack)
                count = -1
            # joblib replaces a worker whose memory has grown, as it does on any large cohort.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            # max_nbytes=None: joblib would otherwise pass patient data through temporary files.
            parallel = joblib.Parallel(
                count, return_as="generator_unordered", max_nbytes=None, batch_size=1
            )
            calls = (joblib.delayed(_on_one_thread)(key, task) for key, task in tasks.items())
            pending = stack.enter_context(closing(parallel(calls)))
            meanwhile()
            for done, finished in enumerate(pending, 1):
                yield finished
                self.progress(stage, done, len(tasks))

    def _connect(self, stack: ExitStack) -> None:
        import joblib

        distributed = import_extra("distributed", "dask")
        try:
            stack.enter_context(distributed.Client(self.scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {self.scheduler}.") from error
        stack.enter_context(joblib.parallel_config("dask"))


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums come out differently on different numbers of threads, and ours are too small to gain."""
    # The limit reaches only libraries that are loaded, and scikit-learn loads both BLAS and OpenMP.
    import sklearn  # noqa: F401
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


def _on_one_thread(key: Key, task: Callable[[], Result]) -> tuple[Key, Result]:
    with one_thread():
        return key, task()
