"""Finding and reading the files that refs name, without ever leaving the folders that an agent may use."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from mdagent.domain.manifest.document import MAX_BYTES, Document, printable, read_frontmatter, read_yaml
from mdagent.domain.manifest.values import Ref
from mdagent.ports.errors import ManifestError, did_you_mean
from mdagent.ports.files import Files

COLLECTION = ".agents"
_MAX_PATH = 4096


class NotFound(Exception):
    """A ref names nothing. The message says so, with the nearest name."""


class Refused(Exception):
    """A ref must not be followed: it leads outside, or to more than one file."""


def collection_of(path: PurePath) -> PurePath | None:
    return next((folder for folder in path.parents if folder.name == COLLECTION), None)


def inside(files: Files, path: PurePath, roots: Sequence[PurePath]) -> PurePath | None:
    """The real path, if it is under one of the roots, which are real themselves."""
    if "\0" in str(path) or len(str(path)) > _MAX_PATH:
        return None
    real = files.real(path)
    return real if any(real.is_relative_to(root) for root in roots) else None


def spellings(path: PurePath, kind: str) -> Sequence[PurePath]:
    """A path may name the file, its folder, or the file without its ending."""
    return path, path / kind, PurePath(f"{path}.md"), PurePath(f"{path}.{kind}")


class Shelf:
    """The workspace and one agent's collection. `kind` is always a file's name, such as SKILL.md."""

    def __init__(self, files: Files, workspace: PurePath | None, agent: PurePath | None = None) -> None:
        self.files = files
        self.workspace = workspace and files.real(workspace)
        own = agent and (collection_of(agent) or agent.parent)
        self._roots = [root for root in (self.workspace, own) if root]
        self._documents: dict[PurePath, tuple[Document, str]] = {}
        self._indexes: dict[tuple[PurePath, str], dict[str, dict[PurePath, str]]] = {}

    def confine(self, path: PurePath) -> PurePath:
        if real := inside(self.files, path, self._roots):
            return real
        raise Refused(f"'{str(path)[:200]}' leads outside the workspace and the agent's collection. Copy it inside.")

    def read(self, path: PurePath) -> bytes:
        try:
            return self.files.read(path, MAX_BYTES + 1)
        except OSError as error:
            cause = f"cannot be read ({error.strerror or error}). Check the file and its permissions."
            raise ManifestError(printable(f"{path}: {cause}")) from None

    def open(self, path: PurePath) -> tuple[Document, str]:
        """The header and the body. A YAML or JSON file is all header."""
        if path not in self._documents:
            reading = (self.read(path), printable(str(path)), ManifestError)
            bare = path.suffix in (".yaml", ".yml", ".json")
            self._documents[path] = (read_yaml(*reading), "") if bare else read_frontmatter(*reading)
        return self._documents[path]

    def locate(self, ref: Ref, kind: str, origin: PurePath | None) -> PurePath:
        """The real path of what a ref in the file `origin` names."""
        return self._by_path(ref.path, kind, origin) if ref.path else self._by_name(ref.id, kind, origin)

    def _by_path(self, path: str, kind: str, origin: PurePath | None) -> PurePath:
        bases = [base for base in (origin and origin.parent, self.workspace) if base]
        for base in bases:
            for spelling in spellings(base / path, kind):
                if (real := inside(self.files, spelling, self._roots)) and self.files.is_file(real):
                    return real
        for spelling in spellings(bases[0] / path, kind):
            self.confine(spelling)
        raise NotFound(f"there is no file '{path}' beside the manifest or in the workspace. Correct the path.")

    def _by_name(self, name: str, kind: str, origin: PurePath | None) -> PurePath:
        beside = origin.parent / "skills" if origin and kind == "SKILL.md" else None
        places = (beside, origin and collection_of(origin), self.workspace and self.workspace / COLLECTION)
        indexes = [self._index(place, kind) for place in dict.fromkeys(places) if place]
        last, is_address = name.rpartition("/")[2], name.startswith("@") or "://" in name
        ranks: dict[PurePath, tuple[bool, ...]] = {}
        for distance, index in enumerate(indexes):
            for path, declared in index.get(last, {}).items():
                near = origin is not None and path.is_relative_to(origin.parent)
                by_folder = path.parent.as_posix().endswith(f"/{name}")
                if not (declared == name or by_folder or is_address or name == last):
                    continue  # `team/bot` is not just any `bot`
                ranks.setdefault(
                    path, (declared == name, path != origin, near, by_folder, distance == 0, distance == 1)
                )
        if not ranks:
            hint = did_you_mean(last[:80], (known for index in indexes for known in index))
            raise NotFound(
                f"no {kind} under {COLLECTION}/ is named '{name}'.{hint or ' Add one, or correct the name.'}"
            )
        top = max(ranks.values())
        best = list(dict.fromkeys(self.confine(path) for path, rank in ranks.items() if rank == top))
        if len(best) > 1:
            raise Refused(f"'{name}' could be {best[0]} or {best[1]}. Use a full id or a path.")
        return best[0]

    def _index(self, place: PurePath, kind: str) -> dict[str, dict[PurePath, str]]:
        """From a last segment to the files that answer to it, each with the id that it declares."""
        if (place, kind) not in self._indexes:
            index = self._indexes[place, kind] = {}
            for path in self.files.find(self.confine(place), kind):
                declared = ""
                with suppress(ManifestError, Refused):  # it still answers to its folder's name, and fails when used
                    header = self.open(self.confine(path))[0].data
                    declared = str(header.get("id") or header.get("name") or "")
                for name in filter(None, (path.parent.name, declared.rpartition("/")[2])):
                    index.setdefault(name, {})[path] = declared
        return self._indexes[place, kind]
