"""Which paths the file tools may touch, and which of them the user is asked about."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Need

_MAX_PATH = 4096
_MAX_WALK = 2000  # `.agents` may be a link to a whole disk
_SECRET = r"""(?isx) / (?:
    (?: \.ssh | \.gnupg | \.aws | \.azure | \.kube | \.password-store | \.config/(?:gcloud|gh) | \.local/share/keyrings
    ) (?:/|\Z)
  | (?: \.env (?! [^/]* [._-] (?:example|sample|template|dist) \Z) (?:[._-][^/]*)?
      | (?! (?:example|sample|template) \.) [^/]+ \.env
      | \.envrc | \.dev\.vars | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.git-credentials | \.vault-token
      | \.docker/config\.json | \.cargo/credentials(?:\.toml)? | \.config/git/credentials
      | \.?credentials\.json | secrets\.(?:json|ya?ml|toml)
      | id_(?:rsa|dsa|ecdsa|ed25519) [\w-]* | [^/]* \.(?:pem|key|p12|pfx|ppk|jks|keystore|tfstate)
    ) \Z
)"""
_PROTECTED = (".git", ".agents")


@dataclass(frozen=True, slots=True)
class Place:
    """A path that has passed the guard."""

    real: Path  # with every link followed
    root: Path  # the real folder that admits it
    name: str  # for the model
    absolute: str  # for the editor, which knows a linked root by its link
    needs: tuple[Need, ...]


def is_secret(path: str) -> bool:
    return re.search(_SECRET, path) is not None


class Guard:
    def __init__(self, roots: Sequence[Path], readable: Sequence[Path] = (), private: Sequence[Path] = ()) -> None:
        self._roots = {_real(root): root.absolute() for root in roots}
        # Only the parent is resolved: a command could put a link in the place of the folder itself.
        self._readable = [_real(folder.parent) / folder.name for folder in readable]
        self._private = [_real(path) for path in private]
        self.cwd = next(iter(self._roots))

    def admit(self, path: str, *, write: bool = False) -> Place:
        """Raises ToolError for a path that is out of bounds."""
        if re.search("[\0\ud800-\udfff]", path) or len(path) > _MAX_PATH:
            raise ToolError("That is not a valid path. Use list_dir or find_files to see the names.")
        given = self.cwd / (os.path.expanduser(path) if path.partition("/")[0] == "~" else path)
        real = _real(given)
        # On meeting a loop of links, realpath gives up and leaves the rest of the path unresolved.
        if _real(real) != real:
            raise ToolError(f"{path} leads through a loop of links. Use another path.")
        # A readable folder may lie in our own state.
        root = _holder(real, () if write else self._readable)
        if root is None and self.is_private(real):
            raise ToolError(f"{path} is the agent's own state or config, which no tool may touch.")
        root = _holder(real, self._roots) or root
        if root is None:
            folders = ", ".join(map(str, self._roots))
            raise ToolError(f"{path} leads outside the workspace. Use a path inside {folders}.")
        kinds = [Need("edit", str(real))] if write else []
        if is_secret(str(given)) or is_secret(str(real)):
            kinds.append(Need("secret", str(real)))
        if write and self._is_protected(given, real):
            kinds.append(Need("protected", str(real)))
        inner = real.relative_to(root)
        name = str(inner if root == self.cwd else real)
        return Place(real, root, name, str(self._roots.get(root, root) / inner), tuple(kinds))

    def confirm(self, path: str, place: Place, *, write: bool = False) -> None:
        """While the user was being asked, a link may have come to lead elsewhere."""
        if self.admit(path, write=write) != place:
            raise ToolError(f"{path} now leads to another file. Try again.")

    def is_private(self, real: Path) -> bool:
        # SQLite keeps its journals beside the database, under its name.
        return _is_under(re.sub(r"-(wal|shm|journal)\Z", "", str(real)), self._private)

    def is_writable(self, path: Path) -> bool:
        """Whether the agent or its commands could have put something there."""
        return _holder(_real(path), [*self._roots, *self._readable]) is not None

    def _is_protected(self, given: Path, real: Path) -> bool:
        for path in (Path(os.path.normpath(given)), real):
            # A workspace that is itself kept under `.agents` is still the user's to have edited.
            inner = path.relative_to(_holder(path, self._roots) or path.anchor)
            if any(part.casefold() in _PROTECTED for part in inner.parts):
                return True
        folders = {*self._roots, *(folder for folder in real.parents if _holder(folder, self._roots))}
        return _is_under(str(real), (target for folder in folders for target in _protected_targets(folder)))


def _protected_targets(folder: Path) -> Iterable[Path]:
    """Where the folder's `.agents` and `.git` really keep their files."""
    git = folder / ".git"
    if os.path.isfile(git):
        with git.open("rb") as file:
            pointer = re.match(rb"gitdir: ([^\0\r\n]+)", file.read(_MAX_PATH))
        git = folder / os.fsdecode(pointer[1]) if pointer else git
    for top in (folder / ".agents", git):
        yield _real(top)
    agents = islice(folder.glob(".agents/**/*"), _MAX_WALK)
    candidates = [git / "hooks", git / "config", *git.glob("hooks/*"), *agents]
    yield from (_real(path) for path in candidates if path.is_symlink())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _holder(path: Path, folders: Iterable[Path]) -> Path | None:
    return next((folder for folder in folders if path.parts[: len(folder.parts)] == folder.parts), None)


def _is_under(path: str, folders: Iterable[Path]) -> bool:
    """Blind to case, as some file systems are."""
    return f"{path}/".casefold().startswith(tuple(f"{folder}/".casefold() for folder in folders))
