"""The user's settings, from the config file and the environment. None is ever read from a workspace."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, cast, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from mdagent.domain.manifest.document import MAX_BYTES, Document, read_yaml
from mdagent.domain.manifest.values import NUMBER
from mdagent.domain.permissions import checked_rules
from mdagent.domain.run import Limits
from mdagent.entrypoints.home import home_of
from mdagent.ports.errors import ConfigError, UsageError, did_you_mean
from mdagent.ports.log import Mode
from mdagent.ports.model import Effort

_DEFAULT = Limits()
_Count = Annotated[int, Field(gt=0), NUMBER]
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False), NUMBER]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Adapter(_Section):
    """`use` names it. The other keys are its own settings, checked when it is built."""

    model_config = ConfigDict(extra="allow")
    use: str | None = None


class ProviderSettings(Adapter):
    context_window: _Count | None = None


class ServerSettings(_Section):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either `command` or `url`")
        return self


class ActionSettings(_Section):
    run: Annotated[str, Field(min_length=1)]


class LimitSettings(_Section):
    max_steps: _Count = _DEFAULT.max_steps
    max_cost: _Amount | None = None
    attempts: _Count = _DEFAULT.attempts
    hook_seconds: _Amount = _DEFAULT.hook_seconds


class WebSettings(_Section):
    allow_private: bool = False


class Config(_Section):
    """The config file."""

    model: str | None = None
    agent: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    fallback_models: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    limits: LimitSettings = Field(default_factory=LimitSettings.model_construct)
    providers: dict[str, ProviderSettings] = {}
    memory: Adapter = Field(default_factory=Adapter.model_construct)
    sandbox: Adapter = Field(default_factory=Adapter.model_construct)
    tools: dict[str, Adapter] = {}
    mcp_servers: dict[str, ServerSettings] = {}
    actions: dict[str, ActionSettings] = {}
    web_fetch: WebSettings = Field(default_factory=WebSettings.model_construct)


class Settings(NamedTuple):
    config: Config
    document: Document  # where each of its values was written
    config_file: Path | None
    state: Path  # our own folder
    env: Mapping[str, str]
    personal: bool  # the variables that choose a model, an agent and a database count

    def variable(self, name: str) -> str | None:
        names = (f"MDAGENT_{name}", f"AGENTPROTO_MASTRA_{name}") if self.personal else ()
        return next(filter(None, map(self.env.get, names)), None)

    def beside(self, path: str) -> str:
        """A path in the config file is relative to that file, and never to a workspace."""
        return os.path.join(self.config_file.parent if self.config_file else "", os.path.expanduser(path))


def personal_settings(env: Mapping[str, str], config: str | None = None) -> Settings:
    """For the command line and ACP."""
    state = home_of(env) / "mdagent"
    default = state / "config.yaml"
    return _settings(config or env.get("MDAGENT_CONFIG") or (default if default.exists() else None), state, env, True)


def isolated_settings(env: Mapping[str, str], config: str | Path | Mapping[str, Any] | None = None) -> Settings:
    """For the in-process arm: its own store, and only the config that the host gives."""
    return _settings(config, home_of(env) / "mdagent-inprocess", env, False)


def mode_from(*envs: Mapping[str, str]) -> Mode | None:
    for env in envs:
        for name in ("MDAGENT_MODE", "AGENTPROTO_MASTRACODE_MODE"):
            if env.get(name):
                return as_mode(env[name], name)
    return None


def as_mode(value: object, where: str = "mode") -> Mode:
    return cast(Mode, _one_of(value, get_args(Mode), where, "unknown_mode"))


def as_effort(value: object) -> Effort:
    return cast(Effort, _one_of(value, get_args(Effort), "effort", "option_enum_violation"))


def _one_of(value: object, choices: tuple[str, ...], where: str, code: str) -> object:
    if value not in choices:
        hint = did_you_mean(str(value), choices)
        raise UsageError(f"{where}: '{value}' is not one of {', '.join(choices)}.{hint}", code=code)
    return value


def _settings(
    source: str | Path | Mapping[str, Any] | None, state: Path, env: Mapping[str, str], personal: bool
) -> Settings:
    path = Path(os.path.expanduser(source)).absolute() if isinstance(source, str | Path) else None
    document = _read(path) if path else Document(_as_written(source or {}), "config", ConfigError)
    config = document.validate(Config) if document.data else Config.model_construct()
    try:
        checked_rules(config.allow)
    except UsageError as error:
        raise document.error(("allow",), str(error)) from None
    return Settings(config, document, path, state, env, personal)


def _as_written(value: Any) -> Any:
    """A host's mapping may hold paths, where a file would have text."""
    if isinstance(value, Mapping):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            return read_yaml(file.read(MAX_BYTES + 1), str(path), ConfigError)
    except OSError as error:
        raise ConfigError(f"{path}: the config file cannot be read ({error.strerror}). Check its path.") from None
