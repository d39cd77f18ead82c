"""AIP-45's runtime: it checks a host's choices against an AGENT-CLI.md, and starts sessions on the arm it names."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdagent.domain.manifest.document import Document
from mdagent.entrypoints.home import existing_folder
from mdagent.entrypoints.inprocess.contract import AgentCliClient, ConnectOptions
from mdagent.entrypoints.inprocess.definition import AgentCliDefinition, read_definition
from mdagent.entrypoints.inprocess.session import AgentCliSession, chosen
from mdagent.entrypoints.settings import Config, ServerSettings
from mdagent.ports.errors import ManifestError, UsageError

if TYPE_CHECKING:
    from mdagent.entrypoints.container import Container

MANIFESTS = Path(__file__).parent / "manifests"
_ACP_ARM = "mdagent.entrypoints.inprocess.acp_client"


class AgentCliRuntime:
    def __init__(
        self, definition: AgentCliDefinition, new_client: Callable[[AgentCliDefinition], AgentCliClient]
    ) -> None:
        self.definition, self._new_client = definition, new_client

    async def start(
        self,
        cwd: str | Path | None = None,
        *,
        env: Mapping[str, str] | None = None,
        mode: str | None = None,
        options: Mapping[str, object] | None = None,
        mcp_servers: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
        resume_session_id: str | None = None,
        interactive: bool = False,
        allow: Sequence[str] = (),
        **more_options: object,
    ) -> AgentCliSession:
        """An option, such as `model` or `effort`, can be given by its name or in `options`.

        With `interactive`, answer each `agent-prompt` event through `respond_permission`. Without it, the answer is no.
        """
        given = chosen(self.definition, mode, options, more_options)
        where = None if cwd is None else existing_folder(cwd)
        servers = _servers(mcp_servers)
        connecting = ConnectOptions(
            where, _variables(env or {}), mode, given, servers, resume_session_id, interactive, allow
        )
        client = self._new_client(self.definition)
        try:
            return AgentCliSession(await client.connect(connecting), client, self.definition)
        except BaseException:
            await client.close()
            raise


class InProcessRuntime(AgentCliRuntime):
    """Override a provider on `container` before the first `start`."""

    def __init__(self, agent: str | Path | None, config: str | Path | Mapping[str, Any] | None) -> None:
        from mdagent.entrypoints.inprocess.client import Home, InProcessClient

        home = Home(agent, config)
        self.container: Container = home.container
        super().__init__(_own_definition(), lambda _: InProcessClient(home))


def create_agent_cli_runtime(definition: AgentCliDefinition | Mapping[str, Any] | str | Path) -> AgentCliRuntime:
    """From the path of an AGENT-CLI.md, its text, or its fields. Its `adapter` or `bin` is run: trust it as code."""
    definition = read_definition(definition)
    for field in ("setup", "sandbox"):
        if isinstance(value := getattr(definition, field), str | tuple) and value:
            warnings.warn(f"{definition.id}: {field}: it is not applied here. That is left to the host.", stacklevel=2)
    module = _ACP_ARM if definition.protocol == "acp" else definition.adapter
    try:
        return AgentCliRuntime(definition, import_module(module).create_agent_cli_client)
    except (ImportError, AttributeError) as error:
        problem = f"{definition.id}: adapter: '{module}' must be a module with create_agent_cli_client ({error})."
        raise ManifestError(problem, code="unknown_adapter") from error


def inprocess_runtime(
    *, agent: str | Path | None = None, config: str | Path | Mapping[str, Any] | None = None
) -> InProcessRuntime:
    """mdagent in this process. `agent` is a path, or a name under `.agents/`; `config` is a file, or its keys."""
    return InProcessRuntime(agent, config)


@cache
def _own_definition() -> AgentCliDefinition:
    return read_definition(MANIFESTS / "mdagent-inprocess" / "AGENT-CLI.md")


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)) or "=" in name or "\0" in name + value:
            raise UsageError(f"env: {str(name).partition('=')[0]!r} needs a plain name and a string.", code="bad_env")
    return dict(env)


def _servers(given: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Mapping[str, ServerSettings]:
    """By name as in the config, or in a list as in ACP."""
    if not isinstance(given, Mapping):
        given = {str(one.get("name")): _from_acp(one) for one in given}
    return Document({"mcp_servers": given}, "start", UsageError).validate(Config).mcp_servers if given else {}


def _from_acp(server: Mapping[str, Any]) -> dict[str, Any]:
    fields = {key: value for key, value in server.items() if key not in ("name", "type")}
    for key in ("env", "headers"):
        if isinstance(fields.get(key), list):
            fields[key] = {one.get("name"): one.get("value") for one in fields[key]}
    return fields
