"""Events for an `async for`, where leaving the loop early stops their source."""

from asyncio import CancelledError
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Stream(Generic[Item]):
    """`take` gives None after the last item. `stop` may be called more than once, and after the end."""

    def __init__(self, take: Callable[[], Awaitable[Item | None]], stop: Callable[[], None]) -> None:
        self._take, self._stop = take, stop

    def __aiter__(self) -> AsyncIterator[Item]:
        return _Loop(self._take, self._stop)

    async def __anext__(self) -> Item:
        try:
            item = await self._take()
        except CancelledError:  # the reader has left, though its traceback may keep the loop alive
            self._stop()
            raise
        if item is None:
            raise StopAsyncIteration
        return item

    async def aclose(self) -> None:
        self._stop()


class _Loop(Stream[Item]):
    """Only the loop holds this, so it is dropped at the `break`. A generator would be closed some time later."""

    def __aiter__(self) -> AsyncIterator[Item]:
        return self

    def __del__(self) -> None:
        self._stop()
