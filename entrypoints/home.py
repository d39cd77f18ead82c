"""The variables that hold for every way of running mdagent: where its own files are, and NO_EXEC."""

from collections.abc import Mapping
from pathlib import Path


def home_of(env: Mapping[str, str]) -> Path:
    return Path(env.get("AGENTPROTO_HOME") or Path(env.get("HOME") or "~", ".agentproto")).expanduser().absolute()


def private_paths(env: Mapping[str, str], config: Path | None = None, database: str | None = None) -> tuple[Path, ...]:
    """What no tool or command may read or change."""
    files = [Path(database + suffix) for suffix in ("", "-wal", "-shm", "-journal", "-claims")] if database else []
    paths = home_of(env) / "mdagent", home_of(env) / "mdagent-inprocess", *files, *([config] if config else [])
    real = [path.expanduser().resolve() for path in paths]
    return tuple(path for path in dict.fromkeys(real) if not any(parent in real for parent in path.parents))


def no_exec(*envs: Mapping[str, str]) -> bool:
    values = (env.get(name, "") for env in envs for name in ("MDAGENT_NO_EXEC", "AGENTPROTO_MASTRA_NO_EXEC"))
    return any(value.strip().lower() not in ("", "0", "false", "no", "off") for value in values)
