"""Returning freed memory to the system, for the processes that run all day."""

import asyncio

TRIM_SECONDS = 15


def keep_trimming() -> None:
    """glibc holds on to what idle sessions have freed until it is asked for it."""
    asyncio.get_running_loop().call_later(TRIM_SECONDS, _trim)


def _trim() -> None:
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
        keep_trimming()
