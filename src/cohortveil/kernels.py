"""The one way in which Python functions become machine code."""

from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _Kernel:
    """Numba is slow to import, so only a command that calls a kernel does."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    @cached_property
    def _compiled(self) -> Any:
        import numba

        try:
            return numba.njit(cache=True, nogil=True, **self._options)(self._function)
        except RuntimeError:  # nowhere to write, as in a locked-down container
            return numba.njit(nogil=True, **self._options)(self._function)

    __call__ = property(attrgetter("_compiled"))  # a method would add a frame to every call

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._compiled._numba_type_


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached on disk and without the GIL, that keeps the function's type."""

    def wrap(function: Function) -> Function:
        return cast(Function, _Kernel(function, options))

    return wrap
