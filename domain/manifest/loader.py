"""Reading an AGENT.md together with all that it refers to."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from mdagent.domain.manifest.define import require_complete
from mdagent.domain.manifest.document import Document, Location, printable, read_text
from mdagent.domain.manifest.grants import Policy
from mdagent.domain.manifest.handle import AgentHandle, LoadedAgent, ModelRef, Ref
from mdagent.domain.manifest.merge import join, merge_agents, merge_personas
from mdagent.domain.manifest.persona import Persona
from mdagent.domain.manifest.shelf import NotFound, Refused, Shelf, collection_of, spellings
from mdagent.domain.manifest.values import MissingRef, is_path
from mdagent.domain.manifest.workspace import is_prose, read_skill
from mdagent.ports.errors import ManifestError, UsageError
from mdagent.ports.files import Files

MAX_ANCESTORS = 5
MAX_DELEGATION = 3
_AGENT = "AGENT.md"

Given = TypeVar("Given")
Found = TypeVar("Found")


def load_agent(path_or_name: str | PurePath, files: Files, workspace: PurePath | None = None) -> LoadedAgent:
    """The agent in a file or a folder, or the one of that name under the workspace's `.agents/`."""
    path = _find(path_or_name, Shelf(files, workspace))
    loader = _Loader(Shelf(files, workspace, path))
    return loader.agent(loader.site(path), MAX_DELEGATION)


def _find(wanted: str | PurePath, shelf: Shelf) -> PurePath:
    problem = f"{wanted}: there is no such file, nor a folder with an {_AGENT}. Correct the path."
    if isinstance(wanted, str) and wanted and wanted.isprintable() and shelf.workspace and not is_path(wanted):
        try:
            return shelf.locate(Ref(ref=wanted), _AGENT, None)
        except (NotFound, Refused) as error:
            problem = str(error)
    for base in (PurePath(), shelf.workspace or PurePath()):
        for path in spellings(base / wanted, _AGENT):
            if shelf.files.is_file(path):
                return shelf.files.real(path)
    raise ManifestError(printable(problem))


class _Site(NamedTuple):
    """An agent as it was written, and where: a file of its own, or inline in another's."""

    written: LoadedAgent
    path: PurePath
    document: Document
    at: Location = ()

    @property
    def key(self) -> tuple[PurePath, Location]:
        return self.path, self.at

    def error(self, field: Location, problem: object) -> UsageError:
        return self.document.error((*self.at, *field), str(problem))


class _Merged(NamedTuple):
    handle: AgentHandle
    body: str
    lineage: tuple[PurePath, ...]  # the oldest first


class _Loader:
    """`levels` is how much further an agent may delegate.

    It ends cycles of delegates, and each agent is merged once for each level however many others name it.
    """

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._sites: dict[PurePath, _Site] = {}
        self._merges: dict[tuple[object, int], _Merged] = {}
        self._agents: dict[tuple[object, int], LoadedAgent] = {}

    def site(self, path: PurePath) -> _Site:
        if path not in self._sites:
            document, body = self._shelf.open(path)
            self._sites[path] = _Site(LoadedAgent(document.validate(AgentHandle), body), path, document)
        return self._sites[path]

    def agent(self, site: _Site, levels: int) -> LoadedAgent:
        if (site.key, levels) not in self._agents:
            handle, body, lineage = self._merged(site, levels, ())
            require_complete(handle, site.document, site.at)
            if shared := join(*map(self._house_rules, dict.fromkeys(filter(None, map(collection_of, lineage))))):
                body = join(shared, body or handle.description)
            self._agents[site.key, levels] = LoadedAgent(handle, body)
        return self._agents[site.key, levels]

    def _house_rules(self, collection: PurePath) -> str:
        try:
            path = self._shelf.confine(collection / "AGENTS.md")
        except Refused as refusal:
            raise ManifestError(printable(str(refusal))) from None
        if not is_prose(path):
            raise ManifestError(printable(f"{collection}/AGENTS.md: links to a file that is not Markdown. Replace it."))
        return read_text(self._shelf.read(path), str(path), ManifestError) if self._shelf.files.is_file(path) else ""

    def _merged(self, site: _Site, levels: int, heirs: tuple[_Site, ...]) -> _Merged:
        if (site.key, levels) in self._merges:
            return self._merges[site.key, levels]
        merged = _Merged(self._resolved(site, levels), site.written.body.strip(), (site.path,))
        if (extends := merged.handle.extends) is not None:
            parent, chain = self._other(site, ("extends",), extends), (*heirs, site)
            if isinstance(parent, MissingRef):
                raise site.error(("extends",), parent.reason)
            if parent.key in (one.key for one in chain):
                names = " -> ".join(one.written.handle.id or one.path.parent.name for one in (*chain, parent))
                raise site.error(("extends",), f"this makes a cycle: {names}. Remove one `extends`.")
            base = self._merged(parent, levels, chain) if len(chain) <= MAX_ANCESTORS else None
            if base is None or len(base.lineage) > MAX_ANCESTORS:
                raise chain[0].error(("extends",), f"the chain is deeper than {MAX_ANCESTORS} parents. Shorten it.")
            handle = merge_agents(base.handle, merged.handle)
            merged = _Merged(handle, join(base.body, merged.body), (*base.lineage, site.path))
        self._merges[site.key, levels] = merged
        return merged

    def _resolved(self, site: _Site, levels: int) -> AgentHandle:
        """One agent's own refs, followed before any merge so that each is relative to the file that has it."""
        handle, shelf = site.written.handle, self._shelf
        found = {
            "model": self._model(site, handle.model),
            "persona": self._persona(site, handle.persona, site.path, ()),
            "policy": self._follow(site, ("policy",), handle.policy, "POLICY.md", self._policy),
            "skills": tuple(
                self._follow(site, ("skills", index), skill, "SKILL.md", lambda path: read_skill(shelf, path))
                for index, skill in enumerate(handle.skills)
            ),
            "tools": tuple(
                self._named(site, ("tools", index), tool, "TOOL.md") for index, tool in enumerate(handle.tools)
            ),
            "workflows": tuple(
                self._named(site, ("workflows", index), workflow, "WORKFLOW.md")
                for index, workflow in enumerate(handle.workflows)
            ),
            "delegates_to": tuple(
                self._delegate(site, ("delegates_to", index), delegate, levels)
                for index, delegate in enumerate(handle.delegates_to)
            ),
        }
        written = {field: value for field, value in found.items() if field in handle.model_fields_set}
        return handle.model_copy(update=written).read_from(str(site.path))

    def _follow(
        self, site: _Site, field: Location, given: Ref | Given, kind: str, read: Callable[[PurePath], Found]
    ) -> Given | Found | MissingRef:
        if not isinstance(given, Ref):
            return given
        try:
            path = self._shelf.locate(given, kind, site.path)
        except NotFound as absence:
            return MissingRef(ref=given.ref, file=given.file, reason=str(absence))
        except Refused as refusal:
            raise site.error(field, refusal) from None
        return read(path)

    def _other(self, site: _Site, field: Location, agent: Ref | LoadedAgent) -> _Site | MissingRef:
        if isinstance(agent, LoadedAgent):
            return _Site(agent, site.path, site.document, (*site.at, *field, "inline"))
        return self._follow(site, field, agent, _AGENT, self.site)

    def _delegate(self, site: _Site, field: Location, agent: Ref | LoadedAgent, levels: int) -> Ref | LoadedAgent:
        if not levels:
            name = agent.id if isinstance(agent, Ref) else agent.handle.id
            return MissingRef(ref=name or None, reason=f"'{name}' is more than {MAX_DELEGATION} delegations deep.")
        other = self._other(site, field, agent)
        return other if isinstance(other, MissingRef) else self.agent(other, levels - 1)

    def _policy(self, path: PurePath) -> Policy:
        return self._shelf.open(path)[0].validate(Policy)

    def _persona(
        self, site: _Site, given: Ref | Persona | None, origin: PurePath, seen: tuple[PurePath, ...]
    ) -> Ref | Persona | None:
        def read(path: PurePath) -> Ref | Persona | None:
            document, body = self._shelf.open(path)
            if path in seen or len(seen) > MAX_ANCESTORS:
                raise document.error(("extends",), f"a cycle, or more than {MAX_ANCESTORS} parents. Shorten the chain.")
            persona = document.validate(Persona)
            persona = persona.model_copy(update={"bio": join(persona.bio, body)})
            return self._persona(site, persona, path, (*seen, path))

        if not isinstance(given, Persona):
            return self._follow(site._replace(path=origin), ("persona",), given, "PERSONA.md", read)
        parent = self._persona(site, Ref(ref=given.extends), origin, seen) if given.extends else None
        if isinstance(parent, MissingRef):
            raise site.error(("persona", "extends"), parent.reason)
        return merge_personas(parent, given) if isinstance(parent, Persona) else given

    def _named(self, site: _Site, field: Location, given: Ref | Given, kind: str) -> Ref | Given:
        """A file holds a tool's contract but no code, so it stands for the id by which the host binds that."""

        def read(path: PurePath) -> Ref:
            document = self._shelf.open(path)[0]
            name = str(document.data.get("id") or document.data.get("name") or path.parent.name)
            return Ref(ref=name, file=str(path), inline=document.data)

        return self._follow(site, field, given, kind, read) if isinstance(given, Ref) and given.path else given

    def _model(self, site: _Site, model: ModelRef) -> ModelRef:
        if model.file:
            read = self._follow(site, ("model",), Ref(file=model.file), "MODEL.md", self._shelf.open)
            if isinstance(read, MissingRef):
                raise site.error(("model",), read.reason)
            base = read[0].validate(ModelRef)
            if base.file or not base.name:
                raise read[0].error(("name",), "is required. Give the model's `provider` and `name`.")
            return base.model_copy(update={key: getattr(model, key) for key in model.model_fields_set - {"file"}})
        if listed := re.fullmatch(r"@[^/]+/[^/]+/(?:([^/]+)/)?(.+)", model.id):  # there is no catalog to ask
            return model.model_copy(update={"provider": listed[1] or "", "name": listed[2]})
        return model
