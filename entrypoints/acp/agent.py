"""The ACP agent for one connection: each method, translated to the session service."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from functools import wraps
from typing import Any, TypeVar, cast

from acp import PROTOCOL_VERSION, RequestError
from acp.agent.connection import AgentSideConnection
from acp.schema import ClientCapabilities

import mdagent
from mdagent.entrypoints.acp import controls, requests
from mdagent.entrypoints.acp.editor import Editor
from mdagent.entrypoints.acp.gate import Gate
from mdagent.entrypoints.acp.open_session import OpenSession
from mdagent.entrypoints.service import SessionService
from mdagent.entrypoints.session import Options, Session
from mdagent.ports import errors
from mdagent.ports.messages import Json
from mdagent.ports.store import SessionInfo

Handler = TypeVar("Handler", bound=Callable[..., Coroutine[Any, Any, Json]])
PAGE = 50
_SECONDS_TO_FINISH = 0.3  # for the requests under way when the connection ends
_CODES: dict[type[errors.MdagentError], int] = {
    errors.MissingKeyError: -32000,
    errors.UnknownSessionError: -32002,
    errors.UsageError: -32602,
    errors.SessionBusyError: -32600,
}


def _method(handler: Handler) -> Handler:
    """Our errors as JSON-RPC's, with the cause in the message, where editors show it."""

    @wraps(handler)
    async def method(agent: "AcpAgent", /, **params: object) -> Json:
        task = asyncio.current_task()
        assert task
        agent.handling.add(task)
        try:
            return await handler(agent, **params)
        except errors.MdagentError as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), -32603)
            raise RequestError(code, str(error), {"code": error.code}) from None
        finally:
            agent.handling.remove(task)

    return cast(Handler, method)


class AcpAgent:
    """`flags` are the command line's. Its model and effort are only defaults: a stored session keeps its own."""

    def __init__(self, connection: AgentSideConnection, service: SessionService, flags: Options, gate: Gate) -> None:
        self.editor = Editor(connection)
        self._service, self._flags, self._gate = service, flags, gate
        self._sessions: dict[str, OpenSession] = {}
        self.handling: set[asyncio.Task[Any]] = set()

    async def initialize(self, client_capabilities: ClientCapabilities | None = None, **_: object) -> Json:
        self.editor.meet(client_capabilities)
        sessions = ("list", "resume", "fork", "close", "delete", "additionalDirectories")
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentInfo": {"name": "mdagent", "version": mdagent.__version__},
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": True},
                "sessionCapabilities": {name: {} for name in sessions},
            },
            "authMethods": [],
        }

    @_method
    async def new_session(self, **params: Any) -> Json:
        options, problems = self._options(params)
        buffers = self.editor.buffers()
        session = await self._service.start(options._replace(buffers=buffers))
        buffers.session_id = session.id
        await self._adopt(session, problems)
        return {"sessionId": session.id, **controls.state(session)}

    @_method
    async def resume_session(self, session_id: str, **params: Any) -> Json:
        return controls.state((await self._reopen(session_id, params)).session)

    @_method
    async def load_session(self, session_id: str, **params: Any) -> Json:
        opened = await self._reopen(session_id, params)
        await opened.replay()
        return controls.state(opened.session)

    @_method
    async def fork_session(self, session_id: str, **params: Any) -> Json:
        await self._check_reach(session_id)
        fork_id = await self._service.fork(session_id)
        try:
            return {"sessionId": fork_id, **controls.state((await self._reopen(fork_id, params)).session)}
        except BaseException:
            await self._service.delete(fork_id)
            raise

    @_method
    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: object) -> Json:
        where, before = None if cwd is None else requests.folder(cwd), requests.position(cursor)
        found: list[SessionInfo] = []
        while len(found) <= PAGE and (batch := await self._service.store.sessions(cwd=where, before=before)):
            found += [one for one in batch if self._gate.reaches(one.cwd)]
            before = batch[-1].updated, batch[-1].id
        page = found[:PAGE]
        listed = [{"sessionId": s.id, "cwd": s.cwd, "title": s.title, "updatedAt": _iso(s.updated)} for s in page]
        more = {"nextCursor": f"{page[-1].updated!r} {page[-1].id}"} if len(found) > PAGE else {}
        return {"sessions": listed, **more}

    @_method
    async def close_session(self, session_id: str, **_: object) -> Json:
        opened = self._opened(session_id)
        del self._sessions[session_id]
        await opened.close()
        return {}

    @_method
    async def delete_session(self, session_id: str, **_: object) -> Json:
        await self._check_reach(session_id)
        if opened := self._sessions.get(session_id):
            opened.session.conversation.cancel()
            await opened.require_idle()
        await self._service.delete(session_id)  # if this is refused, the session stays open
        if opened := self._sessions.pop(session_id, None):
            await opened.close()
        return {}

    @_method
    async def set_session_mode(self, session_id: str, mode_id: str, **_: object) -> Json:
        opened = self._opened(session_id)
        await opened.session.configure(mode=mode_id)
        await opened.update(
            {"sessionUpdate": "config_option_update", "configOptions": controls.options(opened.session)}
        )
        return {}

    @_method
    async def set_config_option(self, session_id: str, config_id: str, value: str | bool, **_: object) -> Json:
        opened = self._opened(session_id)
        if config_id not in ("mode", "model", "effort"):
            raise errors.UsageError(
                f"There is no option '{config_id}': only mode, model and effort.", code="unknown_option"
            )
        await opened.session.configure(**{config_id: str(value)}, scripts=False)
        if config_id == "mode":
            await opened.update({"sessionUpdate": "current_mode_update", "currentModeId": opened.session.setup.mode})
        return {"configOptions": controls.options(opened.session)}

    @_method
    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: object) -> Json:
        opened = self._opened(session_id)
        with self._gate.turn(opened.session.setup):
            return {"stopReason": await opened.prompt(requests.prompt(prompt))}

    async def cancel(self, session_id: str, **_: object) -> None:
        if opened := self._sessions.get(session_id):
            opened.session.conversation.cancel()

    async def close(self) -> None:
        """Cancel, save and stop all that this connection began."""
        for opened in self._sessions.values():
            opened.session.conversation.cancel()
        if self.handling:
            _, late = await asyncio.wait(self.handling, timeout=_SECONDS_TO_FINISH)
            for task in late:
                task.cancel()
        sessions, self._sessions = self._sessions, {}
        await asyncio.gather(*(one.close() for one in sessions.values()), *self.handling, return_exceptions=True)

    def _options(self, params: Json) -> tuple[Options, list[str]]:
        options, problems = requests.options(self._flags, **params)
        # Each other request under way may be opening a session too.
        return self._gate.admit(options, len(self._sessions) + len(self.handling) - 1), problems

    def _opened(self, session_id: str) -> OpenSession:
        if session_id not in self._sessions:
            raise errors.UnknownSessionError(f"The session '{session_id}' is not open. Load it, or start a new one.")
        return self._sessions[session_id]

    async def _check_reach(self, session_id: str) -> None:
        info = await self._service.store.info(session_id)
        if info and not self._gate.reaches(info.cwd):
            raise errors.UnknownSessionError(f"There is no session '{session_id}'.")

    async def _reopen(self, session_id: str, params: Json) -> OpenSession:
        options, problems = self._options(params)
        await self._check_reach(session_id)
        if session_id in self._sessions:
            await self._sessions[session_id].require_idle()
        options = options._replace(model=None, effort=None, buffers=self.editor.buffers(session_id))
        return await self._adopt(await self._service.resume(session_id, options), problems)

    async def _adopt(self, session: Session, problems: Sequence[str]) -> OpenSession:
        earlier = self._sessions.get(session.id)
        opened = self._sessions[session.id] = OpenSession(session, self.editor, problems)
        if earlier:
            await earlier.close()
        return opened


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
