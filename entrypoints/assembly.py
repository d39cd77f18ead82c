"""An agent put together for one workspace: its manifest, its tools and its model."""

from collections.abc import AsyncGenerator, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from mdagent.domain.manifest.document import read_frontmatter
from mdagent.domain.manifest.handle import AgentHandle, LoadedAgent, McpRef, Ref
from mdagent.domain.manifest.workspace import project_instructions, workspace_skills
from mdagent.ports.errors import ManifestError, MissingKeyError, UsageError
from mdagent.ports.files import Files
from mdagent.ports.model import Chunk, Embedder, Model, Request


class ModelSource(Protocol):
    """The models that one set of keys can reach."""

    def resolve(self, model_id: str, *, scripts: bool = False) -> Model: ...

    def embedder(self, model_id: str) -> Embedder: ...

    def preload(self, model_id: str) -> None: ...

    def default(self) -> str: ...

    def menu(self) -> list[str]: ...

    def keys(self) -> dict[str, tuple[str, bool]]: ...

    def key_variables(self) -> frozenset[str]: ...

    async def close(self) -> None: ...


class Unusable(NamedTuple):
    """A model that cannot be called. It says why when it is, so that the session can open and choose another."""

    id: str
    error: UsageError

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        raise self.error.with_traceback(None)


def model_or_reason(models: ModelSource, model_id: str, *, scripts: bool) -> Model:
    try:
        return models.resolve(model_id, scripts=scripts)
    except UsageError as error:
        return Unusable(model_id, error)


def usable_model(models: ModelSource, model_id: str, *, scripts: bool) -> Model:
    """Usable but for a missing key, which is told when the model is called."""
    found = model_or_reason(models, model_id, scripts=scripts)
    if isinstance(found, Unusable) and not isinstance(found.error, MissingKeyError):
        raise found.error
    return found


def find_agent(
    name: str | None, files: Files, workspace: Path, tools: Iterable[str], servers: Iterable[str]
) -> tuple[LoadedAgent, list[str]]:
    """The named agent; or the built-in one with the workspace's skills and all that the user has added.

    Also gives what was wrong with any of those skills.
    """
    if name:
        from mdagent.domain.manifest.loader import load_agent

        return load_agent(name, files, workspace), []
    handle, body = _built_in()
    listed = [ref.id for ref in handle.tools]
    refs = [*(Ref(ref=ref) for ref in tools if ref not in listed), *(McpRef(server=server) for server in servers)]
    skills, problems = workspace_skills(files, workspace)
    return LoadedAgent(handle.model_copy(update={"tools": (*handle.tools, *refs), "skills": skills}), body), problems


def briefing(files: Files, cwd: str, directories: Iterable[str], problems: list[str]) -> str:
    place = "\n".join([f"Workspace: {cwd}", *(f"Also in the workspace: {folder}" for folder in directories)])
    rules = project_instructions(files, Path(cwd), problems)
    return f"{place}\n\nThe project's AGENTS.md:\n\n{rules}" if rules else place


@cache
def _built_in() -> LoadedAgent:
    document, body = read_frontmatter(
        Path(__file__).with_name("AGENT.md").read_bytes(), "built-in agent", ManifestError
    )
    return LoadedAgent(document.validate(AgentHandle), body)
