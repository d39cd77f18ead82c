"""Making a handle with no I/O: from fields given in code, or from the text of an AGENT.md."""

from pathlib import PurePath
from typing import Any, NamedTuple

from mdagent.domain.manifest.document import Document, Location, read_frontmatter
from mdagent.domain.manifest.handle import AgentHandle, LoadedAgent
from mdagent.ports.errors import ManifestError

_REQUIRED = {
    "schema": "schema: agent/v1",
    "id": "id: my-agent",
    "description": "description: What it is for",
    "model": "model: provider/model",
}


class ParsedManifest(NamedTuple):
    frontmatter: dict[str, Any]
    body: str
    path: str | None = None


def define_agent(**fields: Any) -> AgentHandle:
    """An agent made in code, from the fields of an AGENT.md. `schema` may be left out."""
    return _fit(Document({"schema": "agent/v1", **fields}, "define_agent", ManifestError))[0]


def parse_agent_manifest(source: str | bytes, path: str | PurePath | None = None) -> ParsedManifest:
    """Split and validate an AGENT.md. `path` only names the file in errors."""
    name = None if path is None else str(path)
    document, body = read_frontmatter(source, name or "AGENT.md", ManifestError)
    return ParsedManifest(_fit(document)[1], body, name)


def agent_from_manifest(parsed: ParsedManifest) -> AgentHandle:
    return _fit(Document(parsed.frontmatter, parsed.path or "AGENT.md", ManifestError))[0].read_from(parsed.path)


def require_complete(handle: AgentHandle, document: Document, at: Location = ()) -> None:
    """Refuse an agent that lacks a required field and has no parent left to inherit it from."""
    given = ("schema_" in handle.model_fields_set, handle.id, handle.description, handle.model.id)
    for (field, example), value in zip(_REQUIRED.items(), given, strict=True):
        if not value and handle.extends is None:
            raise document.error((*at, field), f"is required. Add a line such as `{example}`.")


def _fit(document: Document) -> tuple[AgentHandle, dict[str, Any]]:
    handle, data = document.fit(AgentHandle)
    require_complete(handle, document)
    for index, delegate in enumerate(handle.delegates_to):
        if isinstance(delegate, LoadedAgent):
            require_complete(delegate.handle, document, ("delegates_to", index, "inline"))
    return handle, data
