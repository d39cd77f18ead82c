"""The ACP agent for one connection: each method, translated to the session service."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec

from acp import PROTOCOL_VERSION, RequestError
from acp.agent.connection import AgentSideConnection
from acp.schema import ClientCapabilities

import mdagent
from mdagent.domain.acp_updates import STOP_REASONS, to_update, user_chunks
from mdagent.domain.turn import Turn
from mdagent.entrypoints.acp import controls, requests
from mdagent.entrypoints.acp.editor import Editor
from mdagent.entrypoints.acp.gate import Gate
from mdagent.entrypoints.service import SessionService, preload
from mdagent.entrypoints.session import Options, Session
from mdagent.ports import errors
from mdagent.ports.events import Failed, Question, TurnEnded, TurnStarted
from mdagent.ports.messages import Json

Arguments = ParamSpec("Arguments")
PAGE = 50
_CODES: dict[type[errors.MdagentError], int] = {
    errors.MissingKeyError: -32000,
    errors.UnknownSessionError: -32002,
    errors.UsageError: -32602,
    errors.SessionBusyError: -32600,
}


def _method(
    handler: Callable[Arguments, Coroutine[Any, Any, Json]],
) -> Callable[Arguments, Coroutine[Any, Any, Json]]:
    """Our errors as JSON-RPC's, with the cause in the message, where editors show it."""

    @wraps(handler)
    async def method(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Json:
        try:
            return await handler(*arguments, **keywords)
        except errors.MdagentError as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), -32603)
            raise RequestError(code, str(error), {"code": error.code}) from None

    return method


class AcpAgent:
    """`flags` are the command line's. Its model and effort are only defaults: a stored session keeps its own."""

    def __init__(self, connection: AgentSideConnection, service: SessionService, flags: Options, gate: Gate) -> None:
        self.editor = Editor(connection)
        self._service, self._flags, self._gate = service, flags, gate
        self._sessions: dict[str, Session] = {}
        self._tasks: set[asyncio.Future[None]] = set()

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
        buffers = self.editor.buffers()
        session = await self._service.start(self._options(**params)._replace(buffers=buffers))
        buffers.session_id = session.id
        return {"sessionId": session.id, **await self._adopt(session)}

    @_method
    async def resume_session(self, session_id: str, **params: Any) -> Json:
        return await self._adopt(await self._reopen(session_id, params))

    @_method
    async def load_session(self, session_id: str, **params: Any) -> Json:
        session = await self._reopen(session_id, params)
        state = await self._adopt(session)
        for event in session.replay():
            for update in user_chunks(event.prompt) if isinstance(event, TurnStarted) else [to_update(event)]:
                await self.editor.update(session_id, update)
        return state

    @_method
    async def fork_session(self, session_id: str, **params: Any) -> Json:
        self._options(**params)  # refuse before anything is copied
        await self._check_reach(session_id)
        session = await self._reopen(await self._service.fork(session_id), params)
        return {"sessionId": session.id, **await self._adopt(session)}

    @_method
    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: object) -> Json:
        where = None if cwd is None else requests.folder(cwd)
        found = await self._service.store.sessions(cwd=where, before=requests.position(cursor), limit=PAGE + 1)
        page = found[:PAGE]
        sessions = [
            {"sessionId": one.id, "cwd": one.cwd, "title": one.title, "updatedAt": _iso(one.updated)}
            for one in page
            if self._gate.reaches(one.cwd)
        ]
        more = {"nextCursor": f"{page[-1].updated!r} {page[-1].id}"} if len(found) > PAGE else {}
        return {"sessions": sessions, **more}

    @_method
    async def close_session(self, session_id: str, **_: object) -> Json:
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.close()
        return {}

    @_method
    async def delete_session(self, session_id: str, **_: object) -> Json:
        await self._check_reach(session_id)
        if session_id in self._sessions:
            await self.close_session(session_id)
        await self._service.delete(session_id)
        return {}

    @_method
    async def set_session_mode(self, session_id: str, mode_id: str, **_: object) -> Json:
        session = self._session(session_id)
        await session.configure(mode=mode_id)
        update = {"sessionUpdate": "config_option_update", "configOptions": controls.options(session)}
        await self.editor.update(session_id, update)
        return {}

    @_method
    async def set_config_option(self, session_id: str, config_id: str, value: str | bool, **_: object) -> Json:
        session = self._session(session_id)
        if config_id not in ("mode", "model", "effort"):
            raise errors.UsageError(
                f"There is no option '{config_id}': only mode, model and effort.", code="unknown_option"
            )
        await session.configure(**{config_id: str(value)}, scripts=False)
        if config_id == "mode":
            await self.editor.update(session_id, {"sessionUpdate": "current_mode_update", "currentModeId": value})
        return {"configOptions": controls.options(session)}

    @_method
    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: object) -> Json:
        session = self._session(session_id)
        with self._gate.turn():
            return await self._relay(session, session.send(requests.prompt(prompt), interactive=True))

    async def cancel(self, session_id: str, **_: object) -> None:
        if session := self._sessions.get(session_id):
            session.conversation.cancel()

    async def close(self) -> None:
        """Cancel, save and stop all that this connection began."""
        sessions, self._sessions = self._sessions, {}
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*(one.close() for one in sessions.values()), *self._tasks, return_exceptions=True)

    async def _relay(self, session: Session, turn: Turn) -> Json:
        journal = session.conversation.journal
        title, failure = journal.transcript.title, None
        questions: list[asyncio.Future[None]] = []
        try:
            async for event in turn:
                match event:
                    case Question():
                        questions.append(self._keep(asyncio.create_task(self.editor.ask(turn, event))))
                    case Failed():
                        failure = event.error
                    case TurnEnded():
                        reason = event.reason
                    case _:
                        await self.editor.update(session.id, to_update(event, notices=self.editor.shows_notices))
        finally:
            for question in questions:
                question.cancel()
        if not title and (title := journal.transcript.title):
            await self.editor.update(session.id, {"sessionUpdate": "session_info_update", "title": title})
        if failure and not turn.cancelled:
            raise failure
        return {"stopReason": "cancelled" if turn.cancelled else STOP_REASONS[reason]}

    def _options(self, **params: Any) -> Options:
        return self._gate.admit(requests.options(self._flags, **params), len(self._sessions))

    def _session(self, session_id: str) -> Session:
        if session_id not in self._sessions:
            raise errors.UnknownSessionError(f"The session '{session_id}' is not open. Load it, or start a new one.")
        return self._sessions[session_id]

    async def _check_reach(self, session_id: str) -> None:
        info = await self._service.store.info(session_id)
        if info and not self._gate.reaches(info.cwd):
            raise errors.UnknownSessionError(f"There is no session '{session_id}'.")

    async def _reopen(self, session_id: str, params: Json) -> Session:
        options = self._options(**params)._replace(model=None, effort=None, buffers=self.editor.buffers(session_id))
        await self._check_reach(session_id)
        if session_id in self._sessions and self._sessions[session_id].conversation.busy:
            raise errors.SessionBusyError("A turn is running in this session. Wait for it, or cancel it.")
        return await self._service.resume(session_id, options)

    async def _adopt(self, session: Session) -> Json:
        earlier, self._sessions[session.id] = self._sessions.get(session.id), session
        if earlier:
            await earlier.close()
        self._keep(asyncio.create_task(self._after_response(asyncio.current_task(), session)))
        return {"modes": controls.modes(session), "configOptions": controls.options(session)}

    async def _after_response(self, handler: asyncio.Task[Any] | None, session: Session) -> None:
        """An editor drops an update for a session that it has not yet been told of."""
        assert handler
        await asyncio.wait([handler])
        await asyncio.sleep(0)  # the SDK woke with us, and is writing the response
        await self.editor.update(session.id, controls.commands(session))
        await preload(session)

    def _keep(self, task: asyncio.Future[None]) -> asyncio.Future[None]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
