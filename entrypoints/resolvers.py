"""Ready-made parts for `build_agent`. Each loads its adapter only when it is called."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from mdagent.domain.manifest.handle import LoadedAgent, Memory, ModelRef
from mdagent.ports.model import Embedder, Model
from mdagent.ports.store import Store

if TYPE_CHECKING:
    from mdagent.adapters.models.registry import Models
    from mdagent.entrypoints.workbench import Workbench


def resolve_model(ref: ModelRef | str) -> Model:
    """With the key and the URL in the process's variables. Only a string, from the host's code, can name a script."""
    return _models().resolve(ref, scripts=True) if isinstance(ref, str) else _models().resolve(ref.id)


def resolve_embedder(ref: ModelRef | str) -> Embedder:
    return _models().embedder(ref if isinstance(ref, str) else ref.id)


def workspace_tools(cwd: str | Path, directories: Sequence[str | Path] = ()) -> "Workbench":
    """A `resolve_tool` for the built-in tools, confined to those folders. Hold it in an `async with`, or close it."""
    from mdagent.adapters.shell.sandboxes import SANDBOXES
    from mdagent.entrypoints.home import existing_folder, no_exec, private_paths
    from mdagent.entrypoints.workbench import Workbench

    return Workbench(
        [Path(existing_folder(folder)) for folder in (cwd, *directories)],
        sandbox=SANDBOXES["auto"](),
        env=dict(os.environ),
        key_variables=_models().key_variables(),
        private=private_paths(os.environ),
        no_exec=no_exec(os.environ),
    )


def sqlite_memory(path: str | Path) -> Callable[[Memory], Store]:
    """A `build_memory` that keeps threads in that file."""
    from mdagent.adapters.store.sqlite import SqliteStore

    store = SqliteStore(path=str(path))
    return lambda memory: store


def load_agent(path: str | Path, workspace: str | Path = ".") -> LoadedAgent:
    """The handle and the body of an AGENT.md, or of a name under the workspace's `.agents/`, with all it refers to."""
    from mdagent.adapters.files import LocalFiles
    from mdagent.domain.manifest import loader

    return loader.load_agent(path, LocalFiles(), Path(workspace).absolute())


def _models() -> "Models":
    return _models_for(frozenset(os.environ.items()))


@lru_cache(maxsize=1)
def _models_for(env: frozenset[tuple[str, str]]) -> "Models":
    """Agents share their connections for as long as the variables stay the same."""
    from mdagent.adapters.models.registry import Models

    return Models(dict(env))
