"""A thread that does blocking jobs in order, for whichever event loop asks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Wanted: TypeAlias = Callable[[], bool]  # false once the caller has been cancelled


class _Outcome(asyncio.Future[Any]):
    wanted = True
    settle = False

    def cancel(self, msg: object = None) -> bool:
        # When its future declines, a task gets its CancelledError as soon as that future is done.
        self.wanted = False
        return not self.settle and super().cancel(msg)

    def finish(self, setter: Callable[[Any], None], value: object) -> None:
        if not self.cancelled():
            setter(value)


class Worker:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "mdagent-store")

    def run(self, job: Callable[[Wanted], T], *, settle: bool) -> asyncio.Future[T]:
        """With `settle`, a cancelled caller waits for the job, so that no write lands behind its back."""
        loop = asyncio.get_running_loop()
        outcome = _Outcome(loop=loop)
        outcome.settle = settle

        def work() -> None:
            ending: tuple[Callable[[Any], None], object]
            try:
                ending = outcome.set_result, job(lambda: outcome.wanted)
            except BaseException as error:
                ending = outcome.set_exception, error
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(outcome.finish, *ending)

        self._executor.submit(work)
        return outcome

    async def stop(self, last_job: Callable[[], None]) -> None:
        try:
            await self.run(lambda _: last_job(), settle=True)
        finally:
            self._executor.shutdown()
