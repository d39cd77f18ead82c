"""A thread that does blocking jobs in order, for whichever event loop asks.

An executor would take twice as long for each job, and a stuck database would keep its process from exiting.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Wanted: TypeAlias = Callable[[], bool]  # false once the caller has been cancelled


class _Call(asyncio.Future[Any]):
    job: Callable[[Wanted], object]
    settle: bool
    wanted = True

    def cancel(self, msg: object = None) -> bool:
        # When its future declines, a task gets its CancelledError as soon as that future is done.
        self.wanted = False
        return not self.settle and super().cancel(msg)

    def perform(self) -> None:
        ending: tuple[Callable[[Any], None], object]
        try:
            ending = self.set_result, self.job(lambda: self.wanted)
        except BaseException as error:
            ending = self.set_exception, error
        with suppress(RuntimeError):  # the loop has closed
            self.get_loop().call_soon_threadsafe(self._finish, *ending)

    def _finish(self, setter: Callable[[Any], None], value: object) -> None:
        if not self.cancelled():
            setter(value)


class Worker:
    def __init__(self) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        thread = threading.Thread(target=_serve, args=(self._calls,), name="mdagent-store", daemon=True)
        thread.start()
        self._end = weakref.finalize(self, _end, self._calls, thread)  # also when it is dropped, and at exit

    def run(self, job: Callable[[Wanted], T], *, settle: bool) -> asyncio.Future[T]:
        """With `settle`, a cancelled caller waits for the job, so that no write lands behind its back."""
        call = _Call()
        call.job, call.settle = job, settle
        self._calls.put(call)
        return call

    async def stop(self, last_job: Callable[[], None]) -> None:
        try:
            await self.run(lambda _: last_job(), settle=True)
        finally:
            self._end()


def _serve(calls: SimpleQueue[_Call | None]) -> None:
    while (call := calls.get()) is not None:
        call.perform()
        del call  # or an idle thread would keep its last result, and its store, alive


def _end(calls: SimpleQueue[_Call | None], thread: threading.Thread) -> None:
    calls.put(None)
    if thread is not threading.current_thread():
        thread.join(timeout=1)
