"""`mdagent doctor`: the keys, the sandbox and the store in force."""

import argparse
from contextlib import AsyncExitStack

import mdagent
from mdagent.entrypoints import choices
from mdagent.entrypoints.assembly import Unusable
from mdagent.entrypoints.cli.startup import flags
from mdagent.entrypoints.cli.text import harmless
from mdagent.entrypoints.container import Container, database_path
from mdagent.entrypoints.home import no_exec
from mdagent.ports.errors import StoreError

_CONFINEMENTS = {
    "sandbox": "{}",
    "waived": "off, so commands run unconfined and unasked ({})",
    "missing": "none, so each command asks first ({})",
}


async def main(arguments: argparse.Namespace, container: Container) -> int:
    service, settings, options, healthy = container.service(), container.settings(), flags(arguments), True
    async with AsyncExitStack() as resources:
        resources.push_async_callback(service.close)
        resolution, workbench, problems = await service.inspect(options, resources)
        handle, protection = resolution.definition.handle, await workbench.shell.protection()
        store = " ".join(filter(None, (settings.config.memory.use or "sqlite", database_path(settings))))
        try:
            await service.store.sessions(limit=1)
        except StoreError as error:
            store, healthy = f"{store}: {error}", False
    model, keys = choices.model(settings, options, None, handle, service.models), dict(service.models.keys().values())
    commands = "withheld by NO_EXEC" if no_exec(settings.env) else _CONFINEMENTS[protection.confinement]
    rows = [
        ("mdagent", mdagent.__version__),
        ("config", settings.config_file or f"none ({settings.state / 'config.yaml'} would be read)"),
        ("agent", handle.source or "built in"),
        ("model", f"{model.id}: {model.error}" if isinstance(model, Unusable) else model.id),
        ("mode", choices.mode(settings, options, None, handle)),
        ("keys set", ", ".join(name for name, is_set in keys.items() if is_set) or "none"),
        ("not set", ", ".join(name for name, is_set in keys.items() if not is_set) or "none"),
        ("sandbox", commands.format(protection.detail)),
        ("network", "open to commands" if protection.network or protection.confinement != "sandbox" else "asks first"),
        ("store", store),
        *(("problem", problem) for problem in problems),
    ]
    print(harmless("\n".join(f"{label:<10}{value}" for label, value in rows)))
    return 0 if healthy else 1
