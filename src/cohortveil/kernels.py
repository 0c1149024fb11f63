"""The one way in which Python functions become machine code."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, cached on disk and without the GIL, that keeps the function's type."""

    def compile_lazily(function: Function) -> Function:
        try:
            compiled = numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # nowhere to write, as in a locked-down container
            compiled = numba.njit(nogil=True, **options)(function)
        return cast(Function, compiled)

    return compile_lazily
