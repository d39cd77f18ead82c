"""A provider, a store and a tool. pyproject.toml names each as an entry point, and config.yaml uses them."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from mdagent.adapters.store.sqlite import SqliteStore
from mdagent.ports.log import Entry, Prompt
from mdagent.ports.messages import Text, ToolCall, ToolMessage
from mdagent.ports.model import Chunk, Completion, Request, TextDelta
from mdagent.ports.store import SessionInfo, Writer


def word_count(text: str, *, shortest: int = 1) -> int:
    """Count the words in a text."""
    return sum(len(word) >= shortest for word in text.split())


@dataclass
class EchoModel:
    """Passes the prompt to `word_count`, and echoes the result."""

    id: str
    greeting: str

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        last = request.messages[-1]
        if isinstance(last, ToolMessage):
            yield TextDelta(answer := f"{self.greeting} {last.text}")
            yield Completion((Text(answer),))
        else:
            prompt = [part.text for part in last.parts if isinstance(part, Text)][-1]
            yield Completion((ToolCall("", "word_count", {"text": prompt}),))


@dataclass
class EchoProvider:
    name: str  # its key under `providers`
    greeting: str = "Echo:"

    def model(self, name: str) -> EchoModel:
        return EchoModel(f"{self.name}/{name}", self.greeting)

    async def close(self) -> None:
        pass


@dataclass
class AuditedWriter:
    inner: Writer
    log: Path

    async def append(self, info: SessionInfo, position: int, entries: Sequence[Entry]) -> None:
        await self.inner.append(info, position, entries)
        for prompt in (entry for entry in entries if isinstance(entry, Prompt)):
            text = " ".join(part.text for part in prompt.parts if isinstance(part, Text))
            await asyncio.to_thread(self._note, json.dumps({"session": info.id, "prompt": text}))

    async def delete(self) -> None:
        await self.inner.delete()

    def _note(self, line: str) -> None:
        with self.log.open("a") as file:
            file.write(f"{line}\n")


class AuditedStore(SqliteStore):
    """SQLite, and a line in a log for each prompt."""

    def __init__(self, path: str, log: Path) -> None:
        super().__init__(path=path)
        self._log = log.expanduser()

    @asynccontextmanager
    async def claim(self, session_id: str) -> AsyncIterator[Writer]:
        async with super().claim(session_id) as writer:
            yield AuditedWriter(writer, self._log)
