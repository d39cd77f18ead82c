"""`use:` in the config: finding an adapter, and checking its settings against its signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from mdagent.domain.manifest.document import Document, Location
from mdagent.entrypoints.settings import Adapter
from mdagent.ports.errors import did_you_mean


def find(use: str, group: str, built_in: Mapping[str, object], document: Document, at: Location) -> Any:
    """A built-in name, `module:attribute`, or an entry point in the group `mdagent.<group>`."""
    target = built_in.get(use, use)
    try:
        if isinstance(target, str) and ":" in target:
            module, _, attribute = target.partition(":")
            return getattr(import_module(module), attribute)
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


def with_settings(
    factory: Callable[..., Any], adapter: Adapter, document: Document, at: Location, **defaults: object
) -> Callable[..., Any]:
    """A factory's settings are its keyword-only parameters."""
    parameters = [one for one in inspect.signature(factory).parameters.values() if one.kind is one.KEYWORD_ONLY]
    defaults = {one.name: defaults.get(one.name, one.default) for one in parameters}
    if not adapter.model_extra and inspect.Parameter.empty not in defaults.values():
        return partial(factory, **defaults)

    hints = get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
    fields: dict[str, Any] = dict.fromkeys(type(adapter).model_fields, (Any, None))
    for index, (name, default) in enumerate(defaults.items()):
        required = default is inspect.Parameter.empty
        fields[f"field{index}"] = hints.get(name, Any), Field(... if required else default, alias=name)
    # The section is checked in its place in the document, so that an error has the right line.
    model: type[BaseModel] = create_model("Settings", __config__=ConfigDict(extra="forbid"), **fields)
    for key in reversed(at):
        model = create_model("Section", inner=(model, Field(alias=str(key))))
    section: Any = document.validate(model)
    for _ in at:
        section = section.inner
    return partial(factory, **{name: getattr(section, f"field{index}") for index, name in enumerate(defaults)})
