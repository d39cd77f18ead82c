"""The composition root: the one place where settings become adapters."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dependency_injector import containers, providers

from mdagent.adapters.files import LocalFiles
from mdagent.adapters.models.catalog import PriceCatalog
from mdagent.adapters.models.providers import ROWS, WIRES, usual_wire, variable
from mdagent.adapters.models.registry import Models
from mdagent.adapters.shell.sandboxes import SANDBOXES
from mdagent.entrypoints.home import private_paths
from mdagent.entrypoints.plugins import Plugin, find
from mdagent.entrypoints.service import SessionService
from mdagent.entrypoints.settings import Adapter, ServerSettings, Settings
from mdagent.entrypoints.toolbox import Binding, McpBinding, Servers
from mdagent.entrypoints.workbench import Workbench
from mdagent.ports.errors import UsageError
from mdagent.ports.events import Observer
from mdagent.ports.model import Provider
from mdagent.ports.shell import Sandbox
from mdagent.ports.signature import function_tool
from mdagent.ports.store import Store
from mdagent.ports.tools import Tool

STORES = {
    "sqlite": "mdagent.adapters.store.sqlite:SqliteStore",
    "in-memory": "mdagent.adapters.store.memory:InMemoryStore",
    "postgres": "mdagent.adapters.store.postgres:PostgresStore",
}


def database_path(settings: Settings) -> str | None:
    """The SQLite file, if that is the store in use."""
    memory = settings.config.memory
    if memory.use not in (None, "sqlite"):
        return None
    written = (memory.model_extra or {}).get("path")
    configured = settings.beside(written) if isinstance(written, str) and written != ":memory:" else written
    return settings.variable("MEMORY_DB") or str(configured or settings.state / "memory.db")


def _store(settings: Settings) -> Store:
    memory, at, path = settings.config.memory, ("memory",), database_path(settings)
    factory = find(memory.use or "sqlite", "stores", STORES, settings.document, at)
    decided: dict[str, Any] = {"path": path} if path else {}
    store: Store = Plugin(factory, memory, settings.document, at).builder(Store, **decided)()
    return store


def _sandbox(settings: Settings) -> Sandbox:
    adapter, at = settings.config.sandbox, ("sandbox",)
    factory = find(adapter.use or "auto", "sandboxes", SANDBOXES, settings.document, at)
    sandbox: Sandbox = Plugin(factory, adapter, settings.document, at).builder(Sandbox)()
    return sandbox


def _model_providers(settings: Settings) -> dict[str, Callable[[Models], Provider]]:
    def configured(name: str, adapter: Adapter) -> Callable[[Models], Provider]:
        at, document = ("providers", name), settings.document
        if name == "script" or "/" in name:
            raise document.error(at, "a provider's name cannot be `script` or have a slash. Rename it.")
        if not adapter.use and name not in ROWS:
            raise document.error((*at, "use"), f"is required for a new provider. Use one of: {', '.join(WIRES)}.")
        factory = find(adapter.use, "providers", WIRES, document, at) if adapter.use else usual_wire
        build = Plugin(factory, adapter, document, at).builder(Provider, ("name", "models", "env"))

        def provider(models: Models) -> Provider:
            # Whoever chose a session's URL must not be sent the process's key.
            inherited = {} if models.overlay.get(variable(name, "_BASE_URL")) else models.env
            built: Provider = build(name=name, models=models, env={**inherited, **models.overlay})
            return built

        return provider

    given = settings.config.providers.items()
    return {name: configured(name, one) for name, one in given if one.use or one.model_extra or name not in ROWS}


def _bindings(settings: Settings) -> dict[str, Binding]:
    def bound(ref: str, adapter: Adapter) -> Binding:
        at, document = ("tools", ref), settings.document
        if not adapter.use:
            raise document.error((*at, "use"), "is required. Write `use: mcp` or `use: module:function`.")
        found = find(adapter.use, "tools", {"mcp": McpBinding}, document, at)
        plugin = Plugin((lambda: found) if isinstance(found, Tool) else found, adapter, document, at)
        if isinstance(found, Tool | type):
            tool = plugin.builder(None)()
        else:  # its other parameters are the model's
            tool = partial(found, **plugin.settings(one for one in plugin.parameters if one.kind is one.KEYWORD_ONLY))
        try:
            return tool if isinstance(tool, Tool | McpBinding) else function_tool(tool, name=ref.rpartition("/")[2])
        except UsageError as error:
            raise document.error((*at, "use"), str(error)) from error

    return {ref: bound(ref, adapter) for ref, adapter in settings.config.tools.items()}


def _catalog(settings: Settings) -> PriceCatalog:
    windows = {name: one.context_window for name, one in settings.config.providers.items() if one.context_window}
    return PriceCatalog(settings.state / "prices.json", windows)


async def _connect_servers(servers: Mapping[str, ServerSettings], cwd: Path) -> Servers:
    from mdagent.adapters.tools.mcp import McpServer, connect

    return await connect([McpServer(name, **dict(server)) for name, server in servers.items()], cwd)


def _observers(settings: Settings) -> list[Observer]:
    from mdagent.adapters.logs import event_logger
    from mdagent.adapters.traces import event_tracer

    tracer = event_tracer(settings.env, own_process=settings.personal)
    return [*([event_logger(settings.env)] if settings.personal else []), *([tracer] if tracer else [])]


class Container(containers.DeclarativeContainer):
    """A host can override any of these, as in `container.store.override(my_store)`."""

    settings = providers.Dependency(Settings)
    files = providers.Singleton(LocalFiles)
    store = providers.Singleton(_store, settings)
    sandbox = providers.Singleton(_sandbox, settings)
    catalog = providers.Singleton(_catalog, settings)
    model_providers = providers.Singleton(_model_providers, settings)
    tools = providers.Singleton(_bindings, settings)
    observers = providers.Singleton(_observers, settings)
    models = providers.Factory(Models, settings.provided.env, providers=model_providers)
    private = providers.Singleton(
        private_paths, settings.provided.env, settings.provided.config_file, providers.Callable(database_path, settings)
    )
    workbench = providers.Factory(
        Workbench,
        sandbox=sandbox,
        private=private,
        fetch_private=settings.provided.config.web_fetch.allow_private,
    )
    service = providers.Singleton(
        SessionService,
        settings=settings,
        files=files,
        store=store,
        sandbox=sandbox,
        catalog=catalog,
        bindings=tools,
        observers=observers,
        new_models=models.provider,
        new_workbench=workbench.provider,
        connect_servers=providers.Object(_connect_servers),
    )
