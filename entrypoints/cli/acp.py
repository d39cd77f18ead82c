"""`mdagent acp`."""

import argparse

from mdagent.entrypoints.acp.stdio import serve_stdio
from mdagent.entrypoints.cli.startup import flags, service_for_clients
from mdagent.entrypoints.container import Container


async def main(arguments: argparse.Namespace, container: Container) -> int:
    await serve_stdio(service_for_clients(arguments, container), flags(arguments), *arguments.protocol)
    return 0
