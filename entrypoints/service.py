"""The session service that every entrypoint shares."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from mdagent.domain.conversation import Conversation
from mdagent.domain.journal import Journal
from mdagent.domain.manifest.handle import AgentHandle, LoadedAgent, ModelRef
from mdagent.domain.manifest.support import Unsupported
from mdagent.domain.permissions import checked_rules
from mdagent.domain.resolution import Resolution, Resolvers, resolve
from mdagent.domain.run import Definition, Host, Limits
from mdagent.domain.transcript import Transcript
from mdagent.entrypoints import choices
from mdagent.entrypoints.assembly import ModelSource, Unusable, briefing, find_agent, model_or_reason
from mdagent.entrypoints.home import no_exec
from mdagent.entrypoints.session import Options, Session
from mdagent.entrypoints.settings import ServerSettings, Settings
from mdagent.entrypoints.toolbox import Binding, Servers, Toolbox, servers_wanted
from mdagent.entrypoints.workbench import Workbench
from mdagent.ports.errors import UnknownSessionError, UsageError
from mdagent.ports.events import Notice, Observer
from mdagent.ports.files import Files
from mdagent.ports.log import Entry, Setup
from mdagent.ports.model import Catalog, Embedder, Model
from mdagent.ports.shell import Sandbox
from mdagent.ports.store import SessionInfo, Store
from mdagent.ports.tools import Tool

DEFAULT_EMBEDDER = "openai/text-embedding-3-small"


class Assembled(NamedTuple):
    resolution: Resolution
    workbench: Workbench
    problems: list[str]  # all that will not work, with what to do about it


class SessionService:
    def __init__(
        self,
        *,
        settings: Settings,
        files: Files,
        store: Store,
        sandbox: Sandbox,
        catalog: Catalog,
        bindings: Mapping[str, Binding],
        observers: Sequence[Observer],
        new_models: Callable[..., ModelSource],
        new_workbench: Callable[..., Workbench],
        connect_servers: Callable[[Mapping[str, ServerSettings], Path], Awaitable[Servers]],
    ) -> None:
        self.settings, self.store = settings, store
        self.models = new_models()
        self._files, self._sandbox, self._catalog, self._bindings = files, sandbox, catalog, bindings
        self._observers, self._new_models, self._new_workbench = observers, new_models, new_workbench
        self._connect_servers = connect_servers

    async def start(self, options: Options, session_id: str | None = None) -> Session:
        session = await self._open(options, session_id or new_id(), Transcript())
        try:
            await session.configure()  # which stores it, so that its id can be resumed from now on
        except BaseException:
            await session.close()
            raise
        return session

    async def resume(self, session_id: str, options: Options) -> Session:
        return await self._open(options, session_id, Transcript(await self.entries(session_id)))

    async def info(self, session_id: str) -> SessionInfo:
        if info := await self.store.info(session_id):
            return info
        raise UnknownSessionError(f"There is no session '{session_id}'.")

    async def entries(self, session_id: str) -> list[Entry]:
        await self.info(session_id)
        return await self.store.read(session_id)

    async def insert(self, session_id: str, agent: str, entries: Sequence[Entry]) -> None:
        """Store a whole log: a fork, or an import."""
        journal = Journal(session_id, agent, self.store)
        async with journal.claimed():
            if journal.transcript.length:
                raise UsageError(f"There is already a session '{session_id}'. Delete it first.")
            await journal.append(*entries)

    async def fork(self, session_id: str) -> str:
        info, fork_id = await self.info(session_id), new_id()
        await self.insert(fork_id, info.agent, await self.store.read(session_id))
        return fork_id

    async def delete(self, session_id: str) -> None:
        async with self.store.claim(session_id) as writer:
            await writer.delete()

    async def inspect(self, options: Options, resources: AsyncExitStack) -> Assembled:
        """What a session would be made of, with no key and nothing stored."""
        cwd, _ = choices.folders(options, None)
        agent, problems = self._find(choices.agent(self.settings, options, None), cwd, options)
        briefing(self._files, cwd, (), problems)
        return await self._assemble(agent, Setup(cwd), options, self.models, resources, problems)

    async def close(self) -> None:
        """Let go of every connection. The service can be used again."""
        async with AsyncExitStack() as closing:
            for part in (self.store, self._sandbox, self.models):
                closing.push_async_callback(part.close)

    async def _open(self, options: Options, session_id: str, transcript: Transcript) -> Session:
        settings, stored, config = self.settings, transcript.setup, self.settings.config
        async with AsyncExitStack() as resources:
            models = self.models
            if options.env is not None:
                models = self._new_models(overlay=options.env)
                resources.push_async_callback(models.close)
            cwd, directories = choices.folders(options, stored)
            agent, problems = self._find(choices.agent(settings, options, stored), cwd, options)
            handle = agent.handle
            model = choices.model(settings, options, stored, handle, models)
            mode, effort = choices.mode(settings, options, stored, handle), choices.effort(settings, options, stored)
            setup = Setup(cwd, directories, handle.source, model.id, mode, effort)
            resolution, workbench, problems = await self._assemble(agent, setup, options, models, resources, problems)
            host = Host(
                Limits(**dict(config.limits)),
                self._catalog,
                choices.fallbacks(settings, models),
                _embedder(handle, models, problems),
                workbench.restore,
                self._observers,
                briefing(self._files, cwd, directories, problems),
                checked_rules([*config.allow, *options.allow]),
                options.barred,
            )
            store = None if handle.memory.scope == "none" else self.store
            journal = Journal(session_id, handle.id, store, transcript if store else None)
            notices = [Notice("unsupported", problem) for problem in problems]
            conversation = Conversation(resolution.definition._replace(model=model), host, journal, setup, notices)
            conversation.rest()
            return Session(conversation, models, resources.pop_all())

    def _find(self, name: str | None, cwd: str, options: Options) -> tuple[LoadedAgent, list[str]]:
        functions = [ref for ref, binding in self._bindings.items() if isinstance(binding, Tool)]
        servers = {**self.settings.config.mcp_servers, **options.servers}
        return find_agent(name, self._files, Path(cwd), functions, servers)

    async def _assemble(
        self,
        agent: LoadedAgent,
        setup: Setup,
        options: Options,
        models: ModelSource,
        resources: AsyncExitStack,
        problems: list[str],
    ) -> Assembled:
        env, own, config = self.settings.env, options.env or {}, self.settings.config
        offered = {**config.mcp_servers, **options.servers}
        workbench = self._new_workbench(
            [Path(setup.cwd), *map(Path, setup.directories)],
            env={**env, **own},
            key_variables=models.key_variables(),
            other_settings=[
                {name: env[name] for name in own if name in env},
                *(one.model_extra or {} for one in (config.memory, *config.tools.values(), *config.providers.values())),
                *({**server.env, **server.headers} for server in offered.values()),
            ],
            buffers=options.buffers,
            no_exec=no_exec(env, own),
        )
        resources.push_async_callback(workbench.close)
        wanted = servers_wanted(agent.handle, self._bindings, list(offered))
        unlisted = [name for name in options.servers if name not in wanted]
        problems = [*problems, *(f"The MCP server '{name}' is not in this agent's `tools`." for name in unlisted)]
        served: Mapping[str, Mapping[str, Tool]] = {}
        if wanted:
            servers = await self._connect_servers({name: offered[name] for name in wanted}, Path(setup.cwd))
            resources.push_async_callback(servers.close)
            problems += servers.problems
            served = {name: {} for name in wanted} | dict(servers.tools)  # one that failed is named once, above
        toolbox = Toolbox(workbench, self._bindings, served, config.actions)
        lacking: list[Unsupported] = []

        def resolve_model(ref: ModelRef) -> Model:
            model = model_or_reason(models, ref.id, scripts=False)
            if ref is not agent.handle.model and isinstance(model, Unusable) and model.error.code != "missing_key":
                lacking.append(Unsupported("delegates_to", f"a delegate's model cannot be used. {model.error}"))
            return model

        resolvers = Resolvers(resolve_model, toolbox.resolve_tool, None, toolbox.resolve_action)
        resolution = resolve(agent.handle, agent.body, resolvers)
        lacking += [*toolbox.unmatched, *await _unconfinable(resolution.definition, workbench)]
        resolution.unsupported.extend(dict.fromkeys(lacking))
        hints = [toolbox.hint(ref) for ref in resolution.dropped_tools]
        hints += [""] * (len(resolution.problems) - len(hints))
        problems += [f"{agent.handle.name}: {why}{hint}" for why, hint in zip(resolution.problems, hints, strict=True)]
        return Assembled(resolution, workbench, problems)


def new_id() -> str:
    return os.urandom(8).hex()


def preload(session: Session) -> asyncio.Future[None]:
    """Load the model's SDK while the user types."""
    return asyncio.get_running_loop().run_in_executor(None, session.models.preload, session.setup.model)


async def _unconfinable(agent: Definition, workbench: Workbench) -> list[Unsupported]:
    """Only a sandbox can hold a command to a policy, so without one each is refused."""
    tools = [*agent.tools.values(), *(hook.action for hooks in agent.hooks.values() for hook in hooks)]
    if not ((agent.offline or agent.read_only) and any("sandbox:execute" in tool.actions for tool in tools)):
        return []
    if (await workbench.shell.protection()).confinement == "sandbox":
        return []
    fix = "Use a sandbox, or grant storage:write and sandbox:network-egress."
    return [Unsupported("policy", f"with no sandbox to hold them to it, all commands are refused. {fix}")]


def _embedder(handle: AgentHandle, models: ModelSource, problems: list[str]) -> Embedder | None:
    semantic = handle.memory.semantic
    if not semantic.enabled or handle.memory.scope == "none":
        return None
    try:
        return models.embedder(semantic.embedder.id if semantic.embedder else DEFAULT_EMBEDDER)
    except UsageError as error:
        problems.append(f"Older turns are recalled by keywords, since the embedder cannot be used. {error}")
        return None
