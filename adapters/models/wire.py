"""What every wire format is made of: a draft of the request, a reader of the reply, and an SDK that sends it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from pydantic_core import PydanticSerializationError, from_json, to_json

from mdagent.ports.messages import Image, Json, ReplyPart, ToolCall, well_formed
from mdagent.ports.model import IMAGE_FAULTS, NO_USAGE, Request, Stop, TextDelta, ThoughtDelta

if TYPE_CHECKING:
    import httpx2

# Posts a JSON body to a path. The response is unread, and comes back whatever its status.
Send: TypeAlias = Callable[[str, bytes], Awaitable["httpx2.Response"]]

CACHE_MARK = {"type": "ephemeral"}
NO_OUTPUT = "(no output)"
# How long a finished reply waits for the end of its HTTP body, without which the connection cannot be used again.
DRAIN_SECONDS = 0.1


class Draft:
    """A request body being written. It notes the optional features in use, so that a refusal can be traced to one."""

    def __init__(self, wire: str, dialect: str, model: str, request: Request) -> None:
        self.wire, self.dialect, self.model, self.request = wire, dialect, model, request
        self.body: Json = {"model": model, "stream": True}
        self.used: set[str] = set()
        self.cap: int | None = None
        self.image_bytes = 0
        self._call_ids: dict[str, str] = {}
        self._taken: set[str] = set()

    def use(self, feature: str) -> bool:
        """Whether the model has not refused this feature. Ask only when about to send it."""
        if feature in self.request.without:
            return False
        self.used.add(feature)
        return True

    def offer(self, field: str, value: object) -> None:
        """Send an optional field, as a feature of the same name."""
        if value is not None and self.use(field):
            self.body[field] = value

    def offer_sampling(self) -> None:
        self.offer("temperature", self.request.temperature)
        self.offer("top_p", self.request.top_p)

    def offer_cache_key(self) -> None:
        if key := self.request.cache_key:
            self.offer("prompt_cache_key", key if len(key) <= 64 else sha256(key.encode()).hexdigest())

    def offer_cap(self, field: str, cap: int | None) -> None:
        if cap is not None and self.use("max_tokens"):
            self.body[field] = self.cap = cap

    def effort(self) -> str | None:
        """The effort to ask for. The two extremes, which many models lack, give way to their neighbours."""
        effort = self.request.effort
        if effort is None or not self.use("effort"):
            return None
        if effort == "off":
            return "none" if self.use("effort_off") else "low"
        return "high" if effort == "xhigh" and not self.use("effort_xhigh") else effort

    def image_data(self, image: Image) -> str:
        self.used.update(IMAGE_FAULTS)
        self.image_bytes += len(image.data)
        return image.data

    def data_url(self, image: Image) -> str:
        return f"data:{image.media_type};base64,{self.image_data(image)}"

    def native(self, part: ReplyPart) -> Json:
        """What this wire kept to send the part back; nothing, if another wire made it."""
        if part.native and part.native.get("wire") == self.wire and self.use("reasoning"):
            return part.native
        return {}

    def call_id(self, call: ToolCall, original: str | None) -> str:
        """The provider's own id if reasoning depends on it and it is still free, since providers reuse ids."""
        if not original or original in self._taken:
            return call.id
        self._taken.add(original)
        self._call_ids[call.id] = original
        return original

    def result_id(self, call_id: str) -> str:
        return self._call_ids.get(call_id, call_id)


class StreamedError(Exception):
    """An error event inside a response that began well."""

    def __init__(self, event: Json) -> None:
        self.event = event


class Reader(ABC):
    """Builds one reply from a stream's events."""

    def __init__(self, wire: str) -> None:
        self.wire = wire
        self.stop: Stop = "end"
        self.usage = NO_USAGE
        self.linger: float | None = None  # set once the reply is whole: the seconds to wait for what may follow
        self._unsent: list[tuple[type[TextDelta | ThoughtDelta], str]] = []
        self._half = ""

    @abstractmethod
    def read(self, event: Json) -> None:
        """Take in one event. Raises StreamedError."""

    @abstractmethod
    def parts(self) -> Iterator[ReplyPart]: ...

    def show(self, kind: type[TextDelta | ThoughtDelta], text: str) -> None:
        self._unsent.append((kind, text))

    def deltas(self) -> Iterator[TextDelta | ThoughtDelta]:
        """What has been shown since the last time, with neighbours of one kind joined."""
        unsent, self._unsent = self._unsent, []
        for kind, run in groupby(unsent, itemgetter(0)):
            text = self._half + "".join(map(itemgetter(1), run))
            # A server that counts in UTF-16 can split an emoji between two events.
            self._half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
            if text := text.removesuffix(self._half):
                yield kind(well_formed(text))

    def keep(self, **fields: object) -> Json:
        """A part's `native`."""
        return {"wire": self.wire, **fields}

    def call(self, name: str, arguments: str, native: Json | None, *, cut: bool) -> ToolCall:
        """`cut` says that the reply stopped early, in which case no arguments may mean that they never came."""
        name = well_formed(name)
        try:
            # The round trip replaces lone surrogates, and bounds the nesting.
            value = from_json(encode(json.loads(arguments.strip() or ("" if cut else "{}"))))
            problem = "" if isinstance(value, dict) else "The arguments must be a JSON object."
        except (ValueError, RecursionError) as error:
            problem = f"The arguments are not valid JSON: {error}."
            if cut:
                problem = "The reply was cut off inside the arguments. Send the call again, in smaller parts."
        return ToolCall("", name, {} if problem else value, problem, native)


@dataclass(frozen=True, slots=True)
class Wire:
    name: str
    path: str
    connect: Callable[[str, "httpx2.AsyncBaseTransport"], Send]  # imports the SDK
    write: Callable[[Draft], None]
    reader: Callable[[str], Reader]
    embeds: bool = True


def encode(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError):  # a lone surrogate
        return well_formed(json.dumps(value, ensure_ascii=False)).encode()


def joined(pieces: list[str]) -> str:
    return well_formed("".join(pieces))


def raw_sender(sdk: Any, client_class: Any, url: str, transport: "httpx2.AsyncBaseTransport", **options: Any) -> Send:
    """Send by the low-level `post` that the anthropic and openai SDKs share, which skips their slow typed layers."""
    import httpx2

    http = httpx2.AsyncClient(transport=transport)
    # The transport holds the real key. Given none at all, an SDK would look for one in the environment and on disk.
    client = client_class(api_key="unused", base_url=url, http_client=http, max_retries=0, **options)

    async def send(path: str, body: bytes) -> httpx2.Response:
        try:
            response = await client.post(path, cast_to=httpx2.Response, content=body, stream=True)
        except sdk.APIStatusError as error:
            response = error.response
        return cast("httpx2.Response", response)

    return send
