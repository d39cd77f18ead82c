"""What holds for every way of running mdagent: where its own files are, what a workspace is, and NO_EXEC."""

import os
from collections.abc import Mapping
from os.path import expanduser, realpath
from pathlib import Path

from mdagent.ports.errors import UsageError
from mdagent.ports.shell import ConfigPath


def home_of(env: Mapping[str, str]) -> Path:
    return Path(expanduser(env.get("AGENTPROTO_HOME") or Path(env.get("HOME") or "~", ".agentproto"))).absolute()


def private_paths(env: Mapping[str, str], config: Path | None = None, database: str | None = None) -> tuple[Path, ...]:
    """What no tool or command may read or change."""
    files = [Path(database + suffix) for suffix in ("", "-wal", "-shm", "-journal", "-claims")] if database else []
    paths = home_of(env) / "mdagent", home_of(env) / "mdagent-inprocess", *files
    real = [Path(realpath(expanduser(path))) for path in paths]
    outermost = [path for path in dict.fromkeys(real) if not any(parent in real for parent in path.parents)]
    return (*outermost, *([ConfigPath(config)] if config else []))  # as it was given, for a link may lead to it


def existing_folder(path: str | Path) -> str:
    if not os.path.isdir(folder := os.path.abspath(path)):
        raise UsageError(f"The workspace {folder} is not a folder. Create it, or choose another.", code="bad_cwd")
    return folder


def no_exec(*envs: Mapping[str, str]) -> bool:
    values = (env.get(name, "") for env in envs for name in ("MDAGENT_NO_EXEC", "AGENTPROTO_MASTRA_NO_EXEC"))
    return any(value.strip().lower() not in ("", "0", "false", "no", "off") for value in values)
