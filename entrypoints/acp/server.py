"""`mdagent serve`: the same agent over WebSocket, behind a token."""

import asyncio
import hmac
import json
import signal
import socket
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import uvicorn
from acp.agent.connection import AgentSideConnection
from acp.http.asgi import create_asgi_app
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from mdagent.entrypoints.acp.agent import AcpAgent
from mdagent.entrypoints.acp.gate import RemoteGate
from mdagent.entrypoints.acp.memory import keep_trimming
from mdagent.entrypoints.acp.messages import MESSAGE_LIMIT, BadMessageError, parse
from mdagent.entrypoints.service import SessionService
from mdagent.entrypoints.session import Options
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import well_formed

SECONDS_TO_READ = 30  # a client that takes no message for so long has gone, and must not keep its turns
_agents: ContextVar[list[AcpAgent]] = ContextVar("agents")  # of the connection being served


class App:
    """The SDK's application, with the token, the limits and /healthz in front."""

    def __init__(self, service: SessionService, flags: Options, gate: RemoteGate, token: str, connections: int) -> None:
        self._gate, self._token, self._most = gate, token.encode(), connections
        self.connections: list[list[AcpAgent]] = []

        def build(client: AgentSideConnection) -> Any:
            _agents.get().append(agent := AcpAgent(client, service, flags, gate))
            return agent

        self._acp = create_asgi_app(build, use_unstable_protocol=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if answer := self._plain_answer(scope):
            return await PlainTextResponse(answer[1], answer[0])(scope, receive, send)
        agents: list[AcpAgent] = []
        _agents.set(agents)
        self.connections.append(agents)
        try:
            link = _Socket(receive, send)
            await self._acp(scope, link.receive, link.send)
        finally:
            await asyncio.gather(*(agent.close() for agent in agents))
            self.connections = [one for one in self.connections if one is not agents]

    def _plain_answer(self, scope: Scope) -> tuple[int, str] | None:
        healthy = (503, "shutting down") if self._gate.draining else (200, "ok")
        if scope["path"] == "/healthz" and scope["type"] == "http":
            return healthy
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token, self._token):
            return 401, "Send `Authorization: Bearer` with this server's token."
        if scope["path"] != "/acp" or scope["type"] != "websocket":
            return 404, "ACP is at /acp, over WebSocket."
        if len(self.connections) >= self._most:
            return 503, f"This server is at its limit of {self._most} connections."
        return healthy if self._gate.draining else None


class _Socket:
    """One WebSocket, as the SDK gets it: with stdio's rules for messages, and at the pace of its client."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._sending = asyncio.Lock()
        self._gone = False

    async def send(self, event: Message) -> None:
        if event.get("text"):
            event = {**event, "text": well_formed(event["text"])}
        async with self._sending:
            try:
                if not self._gone:
                    async with asyncio.timeout(SECONDS_TO_READ):
                        await self._send(event)
            except (OSError, RuntimeError):  # that timeout, or a closed socket
                self._gone = True

    async def receive(self) -> Message:
        while True:
            await asyncio.sleep(0)  # the last request gets to run, however many are waiting
            async with self._sending:  # no request is read while a reply is stuck, so replies cannot pile up
                if self._gone:
                    return {"type": "websocket.disconnect", "code": 1006}
            try:
                async with asyncio.timeout(SECONDS_TO_READ / 10):
                    event = await self._receive()
            except TimeoutError:  # to look again at whether it has gone
                continue
            if event["type"] != "websocket.receive":
                return event
            try:
                return {"type": event["type"], "text": json.dumps(parse(event.get("text") or event.get("bytes") or ""))}
            except BadMessageError as error:
                await self.send({"type": "websocket.send", "text": json.dumps(error.response)})


class _Server(uvicorn.Server):
    def __init__(self, app: App, gate: RemoteGate, grace: float) -> None:
        settings: dict[str, Any] = {"lifespan": "off", "log_level": "warning", "timeout_graceful_shutdown": 2}
        super().__init__(uvicorn.Config(app, ws_max_size=MESSAGE_LIMIT, ws_per_message_deflate=False, **settings))
        self._app, self._gate, self._grace = app, gate, grace

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._gate.drain(), self._grace)
        await asyncio.gather(*(agent.close() for agents in self._app.connections for agent in agents))
        await asyncio.sleep(0.05)  # for the responses that this has made ready
        await super().shutdown(sockets)


async def serve(app: App, gate: RemoteGate, host: str, port: int, grace: float) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again once it has shut down
    keep_trimming()
    with listener:
        shown = f"[{host}]" if ":" in host else host
        print(f"Serving ACP at ws://{shown}:{listener.getsockname()[1]}/acp", flush=True)
        await _Server(app, gate, grace).serve([listener])
