"""From a model id to a model."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from mdagent.adapters.models.client import RemoteModel
from mdagent.adapters.models.providers import ROWS, WIRES, WireProvider, variable
from mdagent.ports.errors import MdagentError, UsageError, did_you_mean
from mdagent.ports.model import Embedder, Model, Provider

__all__ = ["WIRES", "Models"]

DEFAULT_ORDER = ("openrouter", "anthropic", "openai", "mistral")
# Never sent by us, but other programs keep their keys there.
OTHER_KEYS = ("ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "OPENAI_ADMIN_KEY")


class Models:
    """`overlay` is one session's own variables. `providers` are the configured ones, which may replace a built-in."""

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        overlay: Mapping[str, str] | None = None,
        providers: Mapping[str, Callable[["Models"], Provider]] | None = None,
    ) -> None:
        self.env, self.overlay = env, overlay or {}
        self._configured = providers or {}
        self._providers: dict[str, Provider] = {}
        self._scripts: dict[str, Model] = {}

    def resolve(self, model_id: str, *, scripts: bool = False) -> Model:
        """Imports no SDK. Pass `scripts` only for an id from a flag, the config or host code."""
        provider, name = self._split(model_id, scripts)
        return self._script(name) if provider == "script" else self._provider(provider).model(name)

    def check(self, model_id: str, *, scripts: bool = False) -> None:
        """Raise what `resolve` would, except for a missing key."""
        provider, name = self._split(model_id, scripts)
        if provider == "script":
            self._script(name)
        elif isinstance(found := self._provider(provider), WireProvider):
            found.check()

    def embedder(self, model_id: str) -> Embedder:
        model = self.resolve(model_id)
        if not (isinstance(model, RemoteModel) and model.client.wire.embeds):
            raise UsageError(f"'{model_id}' cannot embed text. Use a model such as openai/text-embedding-3-small.")
        return model

    def preload(self, model_id: str) -> None:
        """Load what the first request needs. Blocks. A bad id is left for `resolve` to report."""
        with suppress(MdagentError):
            if isinstance(model := self.resolve(model_id), RemoteModel):
                model.client.load()

    def default(self) -> str:
        keys = self.keys()
        name = next((name for name in DEFAULT_ORDER if name in keys and keys[name][1]), DEFAULT_ORDER[0])
        return f"{name}/{ROWS[name].models[0]}"

    def menu(self) -> list[str]:
        usable = [name for name, (_, is_set) in self.keys().items() if is_set and name in ROWS]
        return [f"{name}/{model}" for name in usable for model in ROWS[name].models]

    def keys(self) -> dict[str, tuple[str, bool]]:
        """For each provider that needs a key: its variable, and whether that is set."""
        return {name: (found.key_variable, bool(found.key)) for name, found in self._ours().items() if found.needs_key}

    def key_variables(self) -> frozenset[str]:
        """Every variable that may hold a provider's key."""
        usual = (variable(name, "_API_KEY") for name in (*ROWS, *self._configured))
        return frozenset((*usual, *OTHER_KEYS, *(found.key_variable for found in self._ours().values())))

    async def close(self) -> None:
        """Close every connection. A model that is used afterwards opens new ones."""
        async with AsyncExitStack() as closing:
            for provider in self._providers.values():
                closing.push_async_callback(provider.close)

    def _split(self, model_id: str, scripts: bool) -> tuple[str, str]:
        provider, slash, name = model_id.partition("/")
        if not slash and model_id.startswith("claude-"):
            return "anthropic", model_id
        known = sorted({*ROWS, *self._configured})
        if not name.strip():
            problem = f"'{model_id}' is not a model id: write provider/model."
        elif provider == "script" and not scripts:
            raise UsageError(f"'{model_id}' is a script, which only a flag, the config or host code can choose.")
        elif provider == "script" or provider in known:
            return provider, name
        else:
            problem = f"'{model_id}' names the unknown provider '{provider}'.{did_you_mean(provider, known)}"
        raise UsageError(f"{problem} The providers are: {', '.join(known)}.", code="unknown_model")

    def _provider(self, name: str) -> Provider:
        if name not in self._providers:
            build = self._configured.get(name)
            self._providers.setdefault(name, build(self) if build else WireProvider(name, self))
        return self._providers[name]

    def _ours(self) -> dict[str, WireProvider]:
        every = {name: self._provider(name) for name in (*ROWS, *self._configured)}
        return {name: found for name, found in every.items() if isinstance(found, WireProvider)}

    def _script(self, path: str) -> Model:
        from mdagent.adapters.models.script import ScriptFile

        if path not in self._scripts:
            self._scripts[path] = ScriptFile(Path(path))
        return self._scripts[path]
