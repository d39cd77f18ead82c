"""`mdagent check`: what an agent resolves to, with no key and no model call."""

import argparse
import json
from contextlib import AsyncExitStack

from mdagent.domain.manifest.support import Unsupported
from mdagent.entrypoints.assembly import Unusable
from mdagent.entrypoints.cli.startup import flags
from mdagent.entrypoints.cli.text import harmless
from mdagent.entrypoints.container import Container
from mdagent.ports.errors import MissingKeyError


async def main(arguments: argparse.Namespace, container: Container) -> int:
    options = flags(arguments)._replace(agent=arguments.path or arguments.agent)
    async with AsyncExitStack() as resources:
        resolution, _, problems = await container.service().inspect(options, resources)
    agent, unsupported = resolution.definition, resolution.unsupported
    if isinstance(agent.model, Unusable) and not isinstance(agent.model.error, MissingKeyError):
        unsupported.append(Unsupported("model", str(agent.model.error)))
        problems.append(f"{agent.handle.name}: model: {agent.model.error}")
    if arguments.json:
        report = {
            "instructions": agent.instructions,
            "resolvedTools": resolution.resolved_tools,
            "droppedTools": resolution.dropped_tools,
            "resolvedWorkflows": resolution.resolved_workflows,
            "droppedWorkflows": resolution.dropped_workflows,
            "unsupported": [one._asdict() for one in unsupported],
            "problems": problems,
        }
        print(json.dumps(report, indent=2))
    else:
        handle = agent.handle
        lines = [
            f"{handle.id} ({handle.source or 'built in'})",
            f"Model: {handle.model.id if handle.source else 'as `mdagent doctor` shows'}",
            f"Tools: {', '.join(agent.tools) or 'none'}",
            f"Memory: {handle.memory.scope}",
            "Instructions:",
            *(f"  {line}".rstrip() for line in agent.instructions.split("\n")),
            "",
            *(["Will not work:", *(f"- {problem}" for problem in problems)] if problems else ["Everything resolves."]),
        ]
        print(harmless("\n".join(lines)))
    return 2 if arguments.strict and problems else 0
