"""What every command does first and last."""

import argparse
import asyncio
import gc
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from mdagent.entrypoints.cli.imports import defer, load_without, load_without_field_docs
from mdagent.entrypoints.cli.text import tell
from mdagent.ports.errors import MdagentError, UnknownSessionError, UsageError

if TYPE_CHECKING:
    from mdagent.entrypoints.container import Container
    from mdagent.entrypoints.service import SessionService
    from mdagent.entrypoints.session import Options, Session

Command: TypeAlias = Callable[[argparse.Namespace, "Container"], Coroutine[Any, Any, int]]


def tune() -> dict[str, str]:
    """What is right only in a process of our own. Gives the variables as the user set them."""
    from pydantic import BaseModel

    env = dict(os.environ)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"  # looking for them is slow, and they would see every prompt
    BaseModel.model_config["defer_build"] = True  # the SDKs define hundreds of models, and we use a few
    defer("openai.types")  # we send and read plain JSON
    load_without("dependency_injector.wiring", "starlette")
    load_without_field_docs("acp.schema")
    return env


def run(command: Command, arguments: argparse.Namespace, env: dict[str, str]) -> int:
    from mdagent.adapters.traces import flush_traces
    from mdagent.entrypoints.container import Container, database_path
    from mdagent.entrypoints.settings import personal_settings

    try:
        settings = personal_settings(env, arguments.config)
        if database_path(settings) and not settings.config.tools:  # a tool of the user's may use peewee too
            load_without("peewee", "psycopg")
        container = Container(settings=settings)
        gc.freeze()
        gc.set_threshold(100_000)  # the first collection then comes after the SDK has loaded, and not during it
        gc.enable()
        # Not asyncio.run, which would wait for every thread.
        return asyncio.new_event_loop().run_until_complete(command(arguments, container))
    except MdagentError as error:
        return complain(error)
    finally:
        flush_traces()


def complain(error: MdagentError) -> int:
    tell(str(error))
    return 2 if isinstance(error, UsageError) else 1


def flags(arguments: argparse.Namespace) -> "Options":
    from mdagent.domain.permissions import PATH_GROUPS, checked_rules
    from mdagent.entrypoints.session import Options

    def anchored(rule: str) -> str:
        group, _, path = rule.partition(":")
        is_path = path and group in PATH_GROUPS
        return f"{group}:{os.path.realpath(os.path.join(arguments.cwd or '', path))}" if is_path else rule

    allow = sorted(checked_rules([*map(anchored, arguments.allow or ())]))
    return Options(arguments.cwd, None, arguments.agent, arguments.model, arguments.mode, arguments.effort, allow=allow)


@asynccontextmanager
async def opened(
    arguments: argparse.Namespace, container: "Container", *, needs_key: bool = False
) -> AsyncIterator["Session"]:
    service, options, session_id = container.service(), flags(arguments), arguments.resume
    async with AsyncExitStack() as closing:
        closing.push_async_callback(service.close)
        if arguments.latest:
            cwd = os.path.abspath(arguments.cwd or ".")
            if not (found := await service.store.sessions(cwd=cwd, limit=1)):
                raise UnknownSessionError(f"There is no session to continue in {cwd}.")
            session_id = found[0].id
        session = await (service.start(options) if session_id is None else service.resume(session_id, options))
        closing.push_async_callback(session.close)
        if needs_key and (error := missing_key(session)):
            if session_id is None:
                await service.delete(session.id)
            raise error
        yield session


def missing_key(session: "Session") -> UsageError | None:
    """Why neither the model nor any fallback can be called."""
    from mdagent.entrypoints.assembly import Unusable

    models = session.conversation.agent.model, *session.conversation.host.fallbacks
    errors = [model.error for model in models if isinstance(model, Unusable)]
    return errors[0] if len(errors) == len(models) else None


def service_for_clients(arguments: argparse.Namespace, container: "Container") -> "SessionService":
    """With the flags checked now, as far as they can be before there is a workspace."""
    from mdagent.entrypoints.assembly import usable_model

    service = container.service()
    if arguments.model:
        usable_model(service.models, arguments.model, scripts=True)
    agent = arguments.agent or service.settings.variable("AGENT_FILE")
    if agent and os.path.isabs(agent):
        from mdagent.domain.manifest.define import parse_agent_manifest
        from mdagent.domain.manifest.document import MAX_BYTES

        path = Path(agent, "AGENT.md") if os.path.isdir(agent) else Path(agent)
        try:
            parse_agent_manifest(container.files().read(path, MAX_BYTES + 1), path)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}. Correct the agent's path.") from None
    return service
