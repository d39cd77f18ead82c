"""The ACP arm: any ACP agent as a subprocess, behind the same client contract."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from acp import PROTOCOL_VERSION, RequestError, spawn_stdio_transport
from acp.connection import Connection

from mdagent.domain import stream_events as stream
from mdagent.domain.turn import as_mdagent_error
from mdagent.entrypoints.inprocess.acp_events import Translator
from mdagent.entrypoints.inprocess.contract import ConnectOptions
from mdagent.entrypoints.inprocess.definition import AgentCliDefinition
from mdagent.entrypoints.settings import ServerSettings
from mdagent.ports.errors import MdagentError, UnknownSessionError, UsageError
from mdagent.ports.messages import Json

_CODES = {-32000: "missing_key", -32002: "unknown_session"}
_CREDENTIAL = r"(?i)KEY$|TOKEN$|SECRET|PASSWORD|HEADERS$"


class AcpClient:
    _connection: Connection

    def __init__(self, definition: AgentCliDefinition) -> None:
        self._definition, self._resources = definition, AsyncExitStack()
        self._id, self._interactive, self._cancelled = "", False, False
        self._translator: Translator | None = None  # only during a turn: a replay is not news
        self._events: asyncio.Queue[stream.StreamEvent] = asyncio.Queue()
        self._questions: dict[str, tuple[list[str], asyncio.Future[str | None]]] = {}
        self._turn: asyncio.Task[None] | None = None

    async def connect(self, options: ConnectOptions) -> str:
        if options.allow:
            raise UsageError("An ACP agent decides what to ask: give rules in its own `bin_args`.", code="unsupported")
        self._interactive = options.interactive
        can = await self._spawn(options)
        where = {"cwd": options.cwd or os.getcwd(), "mcpServers": [*map(_server, options.mcp_servers.items())]}
        if options.resume_session_id is None:
            state = await self._request("session/new", **where)
            self._id = state["sessionId"]
        else:
            self._id = options.resume_session_id
            if options.cwd is None and "list" in can:
                where["cwd"] = await self._stored_cwd()
            method = "session/resume" if "resume" in can else "session/load"
            state = await self._request(method, sessionId=self._id, **where)
        # A flag may be only a default, a stored session has its own choices, and an option need have no flag.
        offered = {option["id"] for option in state.get("configOptions") or ()}
        modes = {mode["id"] for mode in (state.get("modes") or {}).get("availableModes", ())}
        launched = {one.id for one in self._definition.options if one.patches(options.options.get(one.id))}
        left = {
            name: value
            for name, value in options.options.items()
            if name in offered and (options.resume_session_id or name not in launched)
        }
        await self.configure(options.mode if options.mode in modes else None, left)
        return self._id

    async def send(self, prompt: str) -> None:
        self._translator, self._cancelled = Translator(self._id), False
        self._turn = asyncio.create_task(self._prompt(self._translator, prompt))
        await asyncio.sleep(0)  # so that a cancel cannot overtake it

    async def events(self) -> AsyncIterator[stream.StreamEvent]:
        while (event := await self._events.get()).kind != "turn-end":
            yield event
        yield event

    async def cancel(self) -> None:
        self._cancelled = True
        with suppress(ConnectionError):  # the turn reports that
            await self._connection.send_notification("session/cancel", {"sessionId": self._id})
        self._withdraw_questions()

    async def configure(self, mode: str | None, options: Mapping[str, object]) -> None:
        for name, value in options.items():
            typed = {"type": "boolean", "value": value} if isinstance(value, bool) else {"value": str(value)}
            await self._request("session/set_config_option", sessionId=self._id, configId=name, **typed)
        if mode:
            await self._request("session/set_mode", sessionId=self._id, modeId=mode)

    async def respond_permission(self, tool_call_id: str, option_id: str) -> None:
        if self._cancelled:
            return
        if tool_call_id not in self._questions:
            raise UsageError(f"No question is open for the call '{tool_call_id}'.", code="unknown_question")
        offered, answer = self._questions[tool_call_id]
        if option_id not in offered:
            raise UsageError(f"'{option_id}' is not one of {', '.join(offered)}.", code="unknown_answer")
        if not answer.done():
            answer.set_result(option_id)

    async def close(self) -> None:
        await self._resources.aclose()
        if self._turn:
            await asyncio.wait([self._turn])

    async def _spawn(self, options: ConnectOptions) -> Json:
        """Gives the agent's session capabilities."""
        program, (arguments, env) = self._definition.bin, _launch(self._definition, options)
        try:
            process = spawn_stdio_transport(program, *arguments, env=env, cwd=options.cwd, stderr=None)
            reader, writer, _ = await self._resources.enter_async_context(process)
        except OSError as error:
            raise UsageError(f"Cannot start {program}: {error.strerror}. Install it.", code="spawn_failed") from error
        self._connection = await self._resources.enter_async_context(Connection(self._serve, writer, reader))
        hello = await self._request("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities=_CAPABILITIES)
        if (version := hello.get("protocolVersion")) != PROTOCOL_VERSION:
            raise MdagentError(f"{program} speaks ACP {version}, and not {PROTOCOL_VERSION}.", code="agent_error")
        offered = (hello.get("agentCapabilities") or {}).get("sessionCapabilities") or {}
        return {name: detail for name, detail in offered.items() if detail is not None}

    def _withdraw_questions(self) -> None:
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_result(None)

    async def _request(self, method: str, **params: object) -> Json:
        try:
            return await self._connection.send_request(method, params) or {}
        except RequestError as error:
            data = error.data if isinstance(error.data, dict) else {}
            code = str(data.get("code") or _CODES.get(error.code, "agent_error"))
            raise MdagentError(f"{error} {data.get('details', '')}".strip(), code=code) from None
        except ConnectionError:
            problem = f"{self._definition.bin} has exited. If it said why, that is on stderr."
            raise MdagentError(problem, code="agent_exited") from None

    async def _stored_cwd(self) -> str:
        page: Json = {"nextCursor": None}
        while "nextCursor" in page:
            page = await self._request("session/list", cursor=page["nextCursor"])
            page = {key: value for key, value in page.items() if value is not None}
            if cwd := next((one["cwd"] for one in page["sessions"] if one["sessionId"] == self._id), None):
                return str(cwd)
        raise UnknownSessionError(f"The agent lists no session '{self._id}'. If it has had no turn, give its `cwd`.")

    async def _prompt(self, translator: Translator, prompt: str) -> None:
        try:
            done = await self._request("session/prompt", sessionId=self._id, prompt=[{"type": "text", "text": prompt}])
            ending = translator.end(done.get("stopReason"))
        except Exception as error:
            ending = translator.end(None, as_mdagent_error(error))
        await asyncio.sleep(0)  # updates that came in the same read as the response are handled first
        self._translator = None
        self._withdraw_questions()
        for event in ending:
            self._events.put_nowait(event)

    async def _serve(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if method == "session/request_permission":
            option = await self._permission(params)
            return {"outcome": {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}}
        if not is_notification:
            raise RequestError.method_not_found(method)
        if method == "session/update" and self._translator:
            for event in self._translator.update(params["update"]):
                self._events.put_nowait(event)
        return None

    async def _permission(self, params: Json) -> str | None:
        options, call_id = params["options"], params["toolCall"]["toolCallId"]
        if self._cancelled or not self._translator:
            return None
        if not self._interactive:
            return next((one["optionId"] for one in options if one["kind"] == "reject_once"), None)
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._questions[call_id] = [one["optionId"] for one in options], answer
        for event in self._translator.question(params):
            self._events.put_nowait(event)
        try:
            return await answer
        finally:
            del self._questions[call_id]


_CAPABILITIES: Json = {"session": {"notices": {}}}


def create_agent_cli_client(definition: AgentCliDefinition) -> AcpClient:
    return AcpClient(definition)


def _launch(definition: AgentCliDefinition, options: ConnectOptions) -> tuple[list[str], dict[str, str]]:
    """The arguments and the variables, with the mode's patches and then the options'."""
    # Whoever chose a session's URL must not be sent the process's key, and the agent might send any of them.
    redirected = tuple(name.removesuffix("BASE_URL") for name in options.env if name.endswith("_BASE_URL"))
    env = {
        name: value
        for name, value in os.environ.items()
        if not (redirected and (name.startswith(redirected) or re.search(_CREDENTIAL, name)))
    }
    arguments = list(definition.bin_args)
    for mode in (one for one in definition.modes if one.id == options.mode):
        arguments += mode.bin_args_append
        env |= mode.env
    for option in (one for one in definition.options if one.id in options.options):
        value = options.options[option.id]
        text = str(value).lower() if isinstance(value, bool) else str(value)
        arguments += [one.replace("{value}", text) for one in option.bin_args_template if value != option.default]
        arguments += option.bin_args_append_when_true if value is True else ()
        env |= {name: one.replace("{value}", text) for name, one in option.env.items()}
    return arguments, env | dict(options.env)


def _server(named: tuple[str, ServerSettings]) -> Json:
    name, server = named
    pairs = [{"name": key, "value": value} for key, value in (server.headers if server.url else server.env).items()]
    if server.url:
        return {"type": "http", "name": name, "url": server.url, "headers": pairs}
    return {"name": name, "command": server.command, "args": list(server.args), "env": pairs}
