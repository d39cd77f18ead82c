"""The built-in providers, and how any provider on one of our wires finds its URL and its key."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

from mdagent.adapters.models.anthropic import MESSAGES
from mdagent.adapters.models.chat import CHAT
from mdagent.adapters.models.client import Client, Endpoint, RemoteModel
from mdagent.adapters.models.mistral import MISTRAL
from mdagent.adapters.models.responses import RESPONSES
from mdagent.adapters.models.wire import Wire
from mdagent.ports.errors import ConfigError, MissingKeyError
from mdagent.ports.model import Provider

STALL_SECONDS = 300.0
OPENAI_URL = "https://api.openai.com/v1"
OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True, slots=True)
class Row:
    wire: Wire
    url: str
    models: tuple[str, ...] = ()  # for menus, the flagship first
    keyless: bool = False


ROWS = {
    "openrouter": Row(CHAT, "https://openrouter.ai/api/v1", ("z-ai/glm-5.2", "anthropic/claude-opus-4.8")),
    "anthropic": Row(
        MESSAGES, "https://api.anthropic.com", ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5")
    ),
    "openai": Row(RESPONSES, OPENAI_URL, ("gpt-6.3-astra", "gpt-6.2-sol", "gpt-6-luna")),
    "openai-responses": Row(RESPONSES, OPENAI_URL),
    "mistral": Row(MISTRAL, "https://api.mistral.ai", ("mistral-large-latest", "mistral-medium-latest")),
    "google": Row(CHAT, "https://generativelanguage.googleapis.com/v1beta/openai", ("gemini-3.8-flash",)),
    "groq": Row(CHAT, "https://api.groq.com/openai/v1", ("openai/gpt-oss-120b",)),
    "deepseek": Row(CHAT, "https://api.deepseek.com/v1", ("deepseek-v4-pro", "deepseek-v4-flash")),
    "xai": Row(CHAT, "https://api.x.ai/v1", ("grok-4.7",)),
    "ollama": Row(CHAT, "http://127.0.0.1:11434/v1", keyless=True),
    "llamacpp": Row(CHAT, "http://127.0.0.1:8080/v1", keyless=True),
    "lmstudio": Row(CHAT, "http://127.0.0.1:1234/v1", keyless=True),
    "vllm": Row(CHAT, "http://127.0.0.1:8000/v1", keyless=True),
}


class Variables(Protocol):
    @property
    def env(self) -> Mapping[str, str]:
        """The process's variables."""

    @property
    def overlay(self) -> Mapping[str, str]:
        """One session's own, which win."""


def variable(provider: str, suffix: str) -> str:
    return re.sub(r"\W", "_", "openai" if provider == "openai-responses" else provider).upper() + suffix


class WireProvider:
    """Building one checks nothing and loads nothing, so that a provider which is not in use cannot get in the way."""

    def __init__(
        self,
        name: str,
        variables: Variables,
        wire: Wire | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        stall_seconds: float = STALL_SECONDS,
        max_tokens: int | None = None,
    ) -> None:
        row = ROWS.get(name)
        self._name, self._stall_seconds, self._max_tokens = name, stall_seconds, max_tokens
        self._wire = wire or ROWS[name].wire
        self._wire_follows_url = wire is None and name == "openai"
        self._url_variable = variable(name, "_BASE_URL")
        self._session_url = variables.overlay.get(self._url_variable)
        given = self._session_url or base_url or variables.env.get(self._url_variable)
        # A provider of the user's own may lean on its wire's home. Chat Completions has too many homes to guess.
        home = row or ROWS.get(self._wire.name)
        self._url = (given or (home.url if home else "")).strip().rstrip("/")
        self.key_variable = api_key_env or variable(name, "_API_KEY")
        self.needs_key = bool(api_key_env) or (not row.keyless if row else not given)
        # Whoever chose a session's URL must not be sent the process's key.
        self._secrets = variables.overlay if self._session_url else {**variables.env, **variables.overlay}
        self._client: Client | None = None

    @property
    def key(self) -> str:
        return self._secrets.get(self.key_variable, "").strip()

    def check(self) -> None:
        try:
            url = urlsplit(self._url)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[\s?#\x00-\x1f\x7f]|//[^/]*@", self._url):
            raise ConfigError(
                f"The provider '{self._name}' needs a base URL such as https://host/v1, with no query and no password. "
                f"Set {self._url_variable}, or providers.{self._name}.base_url in the config."
            )

    def model(self, name: str) -> RemoteModel:
        self._client = self._client or self._connect()
        dialect = self._name if self._name in ROWS else "openai"
        return RemoteModel(f"{self._name}/{name}", name, self._client, dialect, self._max_tokens)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    def _connect(self) -> Client:
        self.check()
        if self.needs_key and not self.key:
            where = f" in the session's env, since that sets {self._url_variable}" if self._session_url else ""
            raise MissingKeyError(f"The provider '{self._name}' needs a key. Set {self.key_variable}{where}.")
        account = OPENAI_ACCOUNT if self._name in ("openai", "openai-responses") else {}
        for name in (self.key_variable, *account.values()):
            if not re.fullmatch(r"[ -~]*", self._secrets.get(name, "").strip()):
                raise ConfigError(f"{name} holds a character that a header cannot carry. Copy its value again.")
        headers = {header: value for header, name in account.items() if (value := self._secrets.get(name, "").strip())}
        at_a_proxy = self._wire_follows_url and not f".{urlsplit(self._url).hostname}".endswith(".api.openai.com")
        endpoint = Endpoint(self._name, self._url, self.key_variable, self.key, headers)
        return Client(CHAT if at_a_proxy else self._wire, endpoint, self._stall_seconds)


def _factory(wire: Wire | None) -> Callable[..., Provider]:
    def build(
        name: str,
        models: Variables,
        *,
        base_url: str | None = None,
        api_key_env: str | None = None,
        stall_seconds: float = STALL_SECONDS,
        max_tokens: int | None = None,
    ) -> Provider:
        for setting, value in (("stall_seconds", stall_seconds), ("max_tokens", max_tokens)):
            if value is not None and not value > 0:
                raise ConfigError(f"providers.{name}.{setting} must be greater than 0.")
        if api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", api_key_env):  # most likely the key itself: never echo it
            raise ConfigError(f"providers.{name}.api_key_env must be the name of a variable, not a key.")
        return WireProvider(name, models, wire, base_url, api_key_env, stall_seconds, max_tokens)

    return build


# What `use:` can name. Each factory's keyword-only parameters are its settings.
WIRES = {wire.name: _factory(wire) for wire in (MESSAGES, CHAT, RESPONSES, MISTRAL)}
usual_wire = _factory(None)  # for a built-in provider that has settings, but no `use`
