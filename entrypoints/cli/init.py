"""`mdagent init`: a good first agent."""

import argparse
import json
import re
from pathlib import Path

from mdagent.entrypoints import choices
from mdagent.entrypoints.assembly import usable_model
from mdagent.entrypoints.cli.startup import flags
from mdagent.entrypoints.container import Container
from mdagent.ports.errors import UsageError

_TEMPLATE = """\
---
schema: agent/v1
id: {quoted}
description: Reads, edits and tests this project.
model: {model}
# The agent has these tools and no others. There is also web_fetch.
tools: [list_dir, read_file, search_files, find_files, write_file, edit_file, run_command, update_plan]
# From 0 to 10. At 2 or less, it asks before each edit and command.
autonomy: 5
boundaries:
  - Never commit or push unless asked
---
You are {name}, an engineer on this project.

Read the code before you change it. Make the smallest change that does the job, in the project's own style, and run
the tests. Then say what you changed, what you ran and what you did not check.
"""


async def main(arguments: argparse.Namespace, container: Container) -> int:
    name, service = arguments.name, container.service()
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,79}", name):
        raise UsageError(f"'{name}' cannot be an agent's id. Use 2 to 80 lowercase letters, digits and dashes.")
    chosen = (arguments.model, service.settings.variable("MODEL"), service.settings.config.model)
    model = next((one for one in chosen if one and not one.startswith("script/")), service.models.default())
    usable_model(service.models, model, scripts=False)
    choices.folders(flags(arguments), None)
    path = Path(arguments.cwd or "", ".agents", name, "AGENT.md")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE.format(name=name, quoted=json.dumps(name), model=json.dumps(model)))
    except FileExistsError as error:
        raise UsageError(f"{error.filename} already exists. Edit it, or choose another name.") from None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {path}. Edit it, then:\n  mdagent check {name}\n  mdagent --agent {name}")
    return 0
