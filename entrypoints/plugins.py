"""`use:` in the config: finding an adapter, and checking its settings against its signature."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from importlib import import_module
from typing import Any

from pydantic import Field, PydanticUserError, create_model

from mdagent.domain.manifest.document import Document, Location
from mdagent.entrypoints.settings import Adapter
from mdagent.ports.errors import ConfigError, MdagentError, did_you_mean
from mdagent.ports.signature import model_of, named_parameters, types_of


def find(use: str, group: str, built_in: Mapping[str, object], document: Document, at: Location) -> Any:
    """A built-in name, `module:attribute`, or an entry point in the group `mdagent.<group>`."""
    target = built_in.get(use, use)
    try:
        if isinstance(target, str) and ":" in target:
            module, _, attribute = target.partition(":")
            return reduce(getattr, attribute.split("."), import_module(module))
        if use in built_in:
            return target
        from importlib.metadata import entry_points

        installed = entry_points(group=f"mdagent.{group}")
        if use in installed.names:
            return installed[use].load()
    except Exception as error:
        raise document.error((*at, "use"), f"'{use}' cannot be loaded ({type(error).__name__}: {error}).") from error
    names = sorted({*built_in, *installed.names})
    choices = f"Use one of: {', '.join([*names, 'module:attribute'])}."
    raise document.error((*at, "use"), f"there is no adapter '{use}'.{did_you_mean(use, names)} {choices}")


class Plugin:
    """What one `use:` names, with the section around it."""

    def __init__(self, factory: Any, adapter: Adapter, document: Document, at: Location) -> None:
        self._factory, self._adapter, self._document, self._at = factory, adapter, document, at
        try:
            self.parameters = named_parameters(factory)
        except (TypeError, ValueError):
            raise self._error("should be a class or a function.") from None

    def settings(self, parameters: Iterable[inspect.Parameter]) -> dict[str, Any]:
        """The section's value for each of those parameters, or its default."""
        parameters = list(parameters)
        defaults = {one.name: one.default for one in parameters}
        if not self._adapter.model_extra and inspect.Parameter.empty not in defaults.values():
            return defaults
        try:
            own: dict[str, Any] = dict.fromkeys(type(self._adapter).model_fields.keys() - defaults, (Any, None))
            model = model_of(parameters, types_of(self._factory, parameters), {})
            model = create_model("Settings", __base__=model, **own)
        except (NameError, PydanticUserError) as error:
            raise self._error(f"has a setting whose type a config cannot hold ({error}).") from error
        # The section is checked in its place in the document, so that an error has the right line.
        for key in reversed(self._at):
            model = create_model("Section", inner=(model, Field(alias=str(key))))
        section: Any = self._document.validate(model)
        for _ in self._at:
            section = section.inner
        return dict(zip(defaults, vars(section).values(), strict=False))

    def builder(self, port: type | None, offered: Collection[str] = (), **decided: object) -> Callable[..., Any]:
        """Checks the settings now. Its result takes the `offered` arguments, and passes on those that are wanted."""
        wanted = [one.name for one in self.parameters if one.name in offered]
        rest = [one.replace(default=decided.get(one.name, one.default)) for one in self.parameters]
        settings = self.settings(one for one in rest if one.name not in wanted) | decided

        def build(**given: object) -> Any:
            try:
                built = self._factory(**settings, **{name: given[name] for name in wanted})
            except ConfigError as error:
                raise self._document.error(self._at, str(error)) from error
            except MdagentError:
                raise
            except Exception as error:
                raise self._error(f"failed to start ({type(error).__name__}: {error}).") from error
            if port and (lacks := [name for name in vars(port) if name[0] != "_" and not hasattr(built, name)]):
                raise self._error(f"gives no {port.__name__}: it lacks {', '.join(lacks)}.")
            return built

        return build

    def _error(self, problem: str) -> Exception:
        return self._document.error((*self._at, "use"), f"'{self._adapter.use}' {problem}")
