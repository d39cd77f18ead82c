"""The built-in tools for one workspace, as a resolver. Sessions use it, and so can a host of the builder."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from mdagent.adapters.shell.environment import KnownSecrets, secret_values
from mdagent.adapters.tools.command import command_action, command_tool
from mdagent.adapters.tools.workspace import restorer, workspace_tools
from mdagent.domain.manifest.handle import McpRef, Ref
from mdagent.ports.shell import Sandbox, Site
from mdagent.ports.tools import Buffers, Tool

_FILE_TOOLS = ("list_dir", "read_file", "search_files", "find_files", "write_file", "edit_file")
_NAMES = {
    **{name: (name,) for name in (*_FILE_TOOLS, "run_command", "web_fetch")},
    "@agentik/tools-standard/storage-read": _FILE_TOOLS[:4],
    "@agentik/tools-standard/storage-write": _FILE_TOOLS[4:],
    "@agentik/tools-standard/web-fetch": ("web_fetch",),
}
BUILT_IN_TOOLS = (*_NAMES, "update_plan", "load_skill", "delegate")


class Workbench:
    """`folders[0]` is the working directory. The secrets in `env` and in `other_settings` are masked."""

    def __init__(
        self,
        folders: Sequence[Path],
        *,
        sandbox: Sandbox,
        env: Mapping[str, str],
        key_variables: Collection[str],
        private: tuple[Path, ...],
        other_settings: Iterable[Mapping[str, object]] = (),
        buffers: Buffers | None = None,
        no_exec: bool = False,
        fetch_private: bool = False,
    ) -> None:
        roots = tuple(folder.resolve() for folder in folders)
        self.shell = sandbox.open(Site(roots, env, frozenset(key_variables), private))
        self.restore = restorer(folders, buffers, private=private)
        known = KnownSecrets(env, key_variables, roots)
        named = ({key.upper(): str(value) for key, value in section.items()} for section in other_settings if section)
        others = {secret for section in named for secret in secret_values(section, key_variables)}
        self._secrets = lambda: known().union(others)
        self._no_exec, self._fetch_private = no_exec, fetch_private
        files = workspace_tools(folders, readable=[self.shell.temp], private=private, buffers=buffers)
        self._tools = {name: self.masking(tool) for name, tool in files.items()}

    def __call__(self, ref: Ref | McpRef) -> list[Tool] | None:
        if ref.id not in _NAMES:
            return None
        return [self._tool(name) for name in _NAMES[ref.id] if not (self._no_exec and name == "run_command")]

    def action(self, command: str) -> Tool | None:
        """A hook's command."""
        return None if self._no_exec else self.masking(command_action(self.shell, command))

    def masking(self, tool: Tool) -> Tool:
        return replace(tool, secrets=self._secrets)

    async def close(self) -> None:
        await self.shell.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _tool(self, name: str) -> Tool:
        if name == "run_command" and name not in self._tools:
            self._tools[name] = self.masking(command_tool(self.shell))
        elif name not in self._tools:
            from mdagent.adapters.tools.web import web_fetch_tool

            self._tools[name] = self.masking(web_fetch_tool(allow_private=self._fetch_private))
        return self._tools[name]
