"""Mistral's API: Chat Completions with stricter rules, by its own SDK."""

from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mdagent.adapters.models.chat import write_conversation
from mdagent.adapters.models.chat_reader import ChatReader
from mdagent.adapters.models.wire import Draft, Send, Wire

if TYPE_CHECKING:
    import httpx2


@dataclass(slots=True)
class _Exchange:
    body: bytes
    response: "httpx2.Response | None" = None


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


def _connect(url: str, transport: "httpx2.AsyncBaseTransport") -> Send:
    import httpx2
    from mistralai.client import Mistral
    from mistralai.client.errors import MistralError
    from mistralai.client.utils.logger import NoOpLogger

    class Client(httpx2.AsyncClient):
        """The SDK has no low-level call, and its typed one would block the loop on a long conversation.

        So it is asked for an empty request, and the HTTP client that it lets us supply puts the real body in.
        """

        async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            exchange = _exchange.get()
            request = httpx2.Request(request.method, request.url, content=exchange.body)
            exchange.response = response = await super().send(request, **options)
            if response.status_code != 200 or "text/event-stream" not in response.headers.get("content-type", ""):
                await response.aread()  # which keeps the body, as the SDK's own reading does not
            # On this header the SDK reads the body as JSON, which fails for a stream.
            response.headers.pop("x-model-deprecation-timestamp", None)
            return response

    sdk = Mistral(
        api_key="unused",  # the transport holds the real key
        server_url=url.removesuffix("/v1"),
        async_client=Client(transport=transport),
        client=httpx2.Client(transport=httpx2.BaseTransport()),  # never used; the default would load certificates
        retry_config=None,
        debug_logger=NoOpLogger(),
    )
    chat = sdk.chat

    async def send(path: str, body: bytes) -> httpx2.Response:
        token = _exchange.set(exchange := _Exchange(body))
        try:
            with suppress(MistralError):  # the response says more
                if path == MISTRAL.path:
                    await chat.stream_async(model="", messages=[])
                else:
                    await sdk.embeddings.create_async(model="", inputs=[])
        except BaseException:
            if exchange.response:  # cancelled while the SDK's hooks ran, which would leave the stream open
                await exchange.response.aclose()
            raise
        finally:
            _exchange.reset(token)
        assert exchange.response
        return exchange.response

    return send


def _write(draft: Draft) -> None:
    write_conversation(draft)
    draft.offer_cache_key()
    draft.offer_cap("max_tokens", draft.request.max_tokens)
    if draft.request.effort and draft.use("effort"):
        # The only two levels that all of Mistral's reasoning models take.
        draft.body["reasoning_effort"] = "none" if draft.request.effort in ("off", "low") else "high"


MISTRAL = Wire("mistral", "/chat/completions", _connect, _write, ChatReader)
