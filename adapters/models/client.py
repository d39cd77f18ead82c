"""Calls one provider over one wire: sends a request, follows the stream, and gives every failure a type."""

import asyncio
import gc
import ssl
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic_core import from_json

from mdagent.adapters.models.failures import classify, explain, words
from mdagent.adapters.models.sse import EventParser
from mdagent.adapters.models.wire import Draft, Reader, Send, StreamedError, Wire, encode
from mdagent.ports.errors import ModelError, TransientError
from mdagent.ports.messages import Json, well_formed
from mdagent.ports.model import Chunk, Completion, Request

if TYPE_CHECKING:
    import httpx2

KEEP_ALIVES = ("ping", "keepalive")
EMBEDDING_BATCH = 64
LONGEST_MESSAGE = 2000
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_loading = threading.Lock()  # two threads that import overlapping packages can deadlock


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    url: str
    key_variable: str
    key: str = field(repr=False)
    headers: Mapping[str, str]


class _Inbox:
    """The bytes of a response, gathered by a task of their own.

    The HTTP library hands over one event at a time. That task runs until it must wait for the network, so whoever
    wakes then finds everything that has arrived, and nothing has been held back.
    """

    def __init__(self) -> None:
        self.received: list[bytes] = []
        self.news = asyncio.Event()

    async def take(self, deadline: float) -> bytes:
        if not self.news.is_set():
            async with asyncio.timeout_at(deadline):
                await self.news.wait()
        self.news.clear()
        taken = b"".join(self.received)
        self.received.clear()
        return taken


class Client:
    def __init__(self, wire: Wire, endpoint: Endpoint, stall_seconds: float) -> None:
        self.wire, self._endpoint, self._stall_seconds = wire, endpoint, stall_seconds
        self._transport: httpx2.AsyncBaseTransport | None = None
        self._send: Send | None = None

    def load(self) -> Send:
        """Import and build the SDK's client. Blocks."""
        with _loading, _collector_paused():
            if self._send is None:
                from mdagent.adapters.models.connections import Connections

                endpoint = self._endpoint
                key = {"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
                try:
                    self._transport = Connections(endpoint.url, {**endpoint.headers, **key})
                except (ValueError, ImportError, OSError) as error:
                    advice = "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."  # whose values may hold a password
                    raise ModelError(
                        self._about(f"cannot be connected to ({type(error).__name__}). {advice}")
                    ) from None
                self._send = self.wire.connect(endpoint.url, self._transport)
            return self._send

    async def close(self) -> None:
        if self._transport:
            await self._transport.aclose()

    async def stream(self, draft: Draft) -> AsyncGenerator[Chunk, None]:
        self.wire.write(draft)
        send = self._send or await asyncio.to_thread(self.load)
        reader, parser, inbox = self.wire.reader(self.wire.name), EventParser(), _Inbox()
        clock = asyncio.get_running_loop().time
        download = asyncio.create_task(self._download(send, draft, inbox))
        try:
            deadline, ended = clock() + self._stall_seconds, False
            while not ended:
                try:
                    received = await inbox.take(deadline)
                except TimeoutError:
                    break
                ended = download.done()
                progressed, failure = self._read(parser.feed(received), reader, draft)
                if ended and not failure and reader.linger is None:  # the last event may lack its blank line
                    _, failure = self._read(parser.feed(b"\n\n"), reader, draft)
                for delta in reader.deltas():
                    yield delta
                if failure:
                    raise failure
                if progressed:
                    deadline = clock() + (reader.linger or self._stall_seconds)
            if reader.linger is None:
                if ended:
                    download.result()
                raise TransientError(self._about("ended its reply early.")) if ended else self._stalled()
        finally:
            await _end(download)
        with self._readable():
            completion = Completion(tuple(reader.parts()), reader.stop, reader.usage)
        yield completion

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        send = self._send or await asyncio.to_thread(self.load)
        vectors: list[list[float]] = []
        for start in range(0, len(texts), EMBEDDING_BATCH):
            batch = [text or " " for text in texts[start : start + EMBEDDING_BATCH]]  # an empty one is refused
            try:
                with self._reachable():
                    async with asyncio.timeout(self._stall_seconds):
                        response = await send("/embeddings", encode({"model": model, "input": batch}))
                        async with aclosing(response):
                            body = await response.aread()
            except TimeoutError:
                raise self._stalled() from None
            if not response.is_success:
                raise self._refusal(response.status_code, explain(body), response.headers, None)
            with self._readable():
                found = {row.get("index", at): row["embedding"] for at, row in enumerate(from_json(body)["data"])}
                vectors += [list(map(float, found[at])) for at in range(len(batch))]
        return vectors

    async def _download(self, send: Send, draft: Draft, inbox: _Inbox) -> None:
        try:
            with self._reachable():
                async with aclosing(await send(self.wire.path, encode(draft.body))) as response:
                    kind = response.headers.get("content-type", "")
                    if not response.is_success or kind.startswith(("application/json", "text/html")):
                        said = explain(await response.aread())
                        if response.is_success and not said.get("error"):
                            raise ModelError(self._about(f"answered with {kind}, not a stream. Check its base URL."))
                        raise self._refusal(response.status_code, said, response.headers, draft)
                    async for chunk in response.aiter_bytes():
                        inbox.received.append(chunk)
                        inbox.news.set()
        finally:
            inbox.news.set()

    def _read(self, events: Iterator[Json], reader: Reader, draft: Draft) -> tuple[bool, ModelError | None]:
        """Whether any event was more than a keep-alive, and the failure that the events end in."""
        progressed = False
        try:
            for event in events:
                progressed = progressed or event.get("type") not in KEEP_ALIVES
                reader.read(event)
        except StreamedError as error:
            return True, self._refusal(200, error.event, {}, draft)
        except MALFORMED:
            return True, self._garbled()
        return progressed, None

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        import httpx2

        try:
            yield
        except Exception as raised:
            network = (httpx2.HTTPError, ConnectionError, ssl.SSLError)
            error = raised if isinstance(raised, network) else raised.__cause__  # an SDK wraps it in one of its own
            if not isinstance(error, network):
                raise
            reason = str(error).rstrip(".") or type(error).__name__
            what = (
                "cannot be reached" if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout) else "broke off"
            )
            kind = ModelError if "CERTIFICATE_VERIFY_FAILED" in reason else TransientError
            raise kind(self._about(f"at {urlsplit(self._endpoint.url).netloc} {what}: {reason}.")) from None

    @contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED:
            raise self._garbled() from None

    def _garbled(self) -> ModelError:
        return TransientError(self._about("sent a reply that is cut short or malformed."))

    def _stalled(self) -> ModelError:
        advice = "If the model is only slow, raise the provider's stall_seconds in the config."
        return TransientError(self._about(f"sent nothing for {self._stall_seconds:g} seconds. {advice}"))

    def _refusal(self, status: int, said: Json, headers: Mapping[str, str], draft: Draft | None) -> ModelError:
        reason = words(said) or "no reason given."
        if 300 <= status < 400:
            reason = "a redirect, which is never followed. Set the base URL to the final address."
        elif status == 401:
            reason += f" (Check {self._endpoint.key_variable}.)"
        message = self._about(f"failed: {reason}" if status == 200 else f"answered {status}: {reason}")
        return classify(message, status, said, headers, draft)

    def _about(self, what: str) -> str:
        key = self._endpoint.key
        # Local servers are given keys such as "x" or "ollama", which are no secret and occur in ordinary words.
        what = what.replace(key, "[key]") if len(key) >= 8 else what
        return well_formed(f"{self._endpoint.name} {what}"[:LONGEST_MESSAGE])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """An SDK's import makes no garbage, but so many objects that the collector would walk the whole heap again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # straight to the oldest generation, unless that would undo another's freeze
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()


async def _end(task: "asyncio.Task[None]") -> None:
    # The network library can swallow a cancellation that meets one of its own, so it is repeated until it takes.
    while task.cancel():
        await asyncio.wait([task], timeout=0.05)
    with suppress(asyncio.CancelledError):
        task.exception()  # read, so that asyncio does not log it


@dataclass(frozen=True, slots=True)
class RemoteModel:
    """A model or an embedder at a provider."""

    id: str
    name: str
    client: Client
    dialect: str
    max_tokens: int | None

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if self.max_tokens and request.max_tokens is None and "max_tokens" not in request.without:
            request = replace(request, max_tokens=self.max_tokens)
        return self.client.stream(Draft(self.client.wire.name, self.dialect, self.name, request))

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await self.client.embed(self.name, texts)
