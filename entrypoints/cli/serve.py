"""`mdagent serve`."""

import argparse
import os
from importlib.util import find_spec
from pathlib import Path

from mdagent.entrypoints.acp.gate import RemoteGate
from mdagent.entrypoints.cli.startup import flags, service_for_clients
from mdagent.entrypoints.container import Container
from mdagent.ports.errors import UsageError


async def main(arguments: argparse.Namespace, container: Container) -> int:
    if not (token := os.environ.get("MDAGENT_SERVE_TOKEN", "").strip()):
        raise UsageError("Set MDAGENT_SERVE_TOKEN to a long random value. Clients must send it as a bearer token.")
    if not os.path.isdir(arguments.root):
        raise UsageError(f"--root: {arguments.root} is not a folder.")
    if min(arguments.max_connections, arguments.max_turns) < 1 or not arguments.grace >= 0:
        raise UsageError("--max-connections and --max-turns must be 1 or more, and --grace 0 or more.")
    if not all(map(find_spec, ("starlette", "uvicorn", "websockets"))):
        raise UsageError("`mdagent serve` needs the server extra. Install mdagent[server].")
    from mdagent.entrypoints.acp.server import App, serve

    service, gate = service_for_clients(arguments, container), RemoteGate(Path(arguments.root), arguments.max_turns)
    try:
        await service.store.sessions(limit=1)  # a store that cannot be used stops the start
        app = App(service, flags(arguments), gate, token, arguments.max_connections)
        await serve(app, gate, arguments.host, arguments.port, arguments.grace)
    finally:
        await service.close()
    return 0
