"""Not loading what a library imports for features that we never use.

No library's code or state is changed. But this does change how imports work, so it is only for our own process.
"""

import linecache
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import TypeAlias

_Execute: TypeAlias = Callable[[ModuleType, Callable[[], None]], None]


def defer(package: str) -> None:
    """The `__init__` of that package, and of each within it, runs when a name is first asked of it."""

    def execute(module: ModuleType, run: Callable[[], None]) -> None:
        def first_use(name: str) -> object:
            del vars(module)["__getattr__"]
            run()
            return getattr(module, name)

        if hasattr(module, "__path__"):
            vars(module)["__getattr__"] = first_use
        else:
            run()

    sys.meta_path.insert(0, _Finder(package, execute))


def load_without(module: str, optional: str) -> None:
    """That module will load as if its optional dependency were not installed. Others can still import it."""

    def execute(_: ModuleType, run: Callable[[], None]) -> None:
        sys.modules.setdefault(optional, None)  # type: ignore[arg-type]
        try:
            run()
        finally:
            if sys.modules[optional] is None:
                del sys.modules[optional]

    sys.meta_path.insert(0, _Finder(module, execute))


def load_without_field_docs(module: str) -> None:
    """pydantic parses the source of each model there for its fields' docstrings, which only a JSON Schema would show.

    While the module loads, its source reads as an outline of empty classes. The code that runs is the real one.
    """

    def execute(loading: ModuleType, run: Callable[[], None]) -> None:
        path = str(loading.__file__)
        classes = (re.match(r"class \w+", line) for line in linecache.getlines(path))
        linecache.cache[path] = 0, None, [f"{found[0]}: pass\n" if found else "pass\n" for found in classes], path
        try:
            run()
        finally:
            linecache.cache.pop(path, None)

    sys.meta_path.insert(0, _Finder(module, execute))


class _Finder:
    def __init__(self, name: str, execute: _Execute) -> None:
        self._prefix, self._execute = f"{name}.", execute

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith(self._prefix) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self._execute)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, execute: _Execute) -> None:
        super().__init__(name, path)
        self._execute = execute

    def exec_module(self, module: ModuleType) -> None:
        self._execute(module, partial(super().exec_module, module))
