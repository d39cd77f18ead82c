"""A server's tool names and schemas, in the forms that every provider takes."""

import re
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from mdagent.ports.messages import Json
from mdagent.ports.tools import legal_name

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_HOLDS_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_HOLDS_LIST = (*_COMBINATORS, "prefixItems")
_HOLDS_MAP = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_KEPT_AT_ROOT = ("description", "additionalProperties", "$defs", "definitions")


def unique_name(wanted: str, taken: Collection[str]) -> str:
    name = legal_name(wanted if re.match("[a-zA-Z_]", wanted) else f"_{wanted}")
    while name in taken:
        name = f"{name[:55]}_{zlib.crc32((name + wanted).encode(errors='replace')):08x}"
    return name


def legal_schema(schema: object) -> Json:
    """An object with no combinator at its root, which takes all that the original did. Raises ValueError."""
    from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

    if not isinstance(schema, dict | None):
        raise ValueError("it is not an object")
    original = schema or {}
    try:
        properties, required = _flattened(_repaired(original), original)
        legal = {"type": "object", "properties": properties}
        legal |= _repaired({key: original[key] for key in _KEPT_AT_ROOT if key in original})
        if required:
            legal["required"] = [name for name in properties if name in required]
        legal = _without_lost_refs(legal)
        Draft202012Validator.check_schema(legal, format_checker=None)
    except SchemaError as error:
        raise ValueError(error.message[:200]) from None
    except (RecursionError, TypeError, AttributeError):
        raise ValueError("it is not a JSON Schema of an object") from None
    return legal


def with_legal_arguments(schema: Json) -> tuple[Json, dict[str, str]]:
    """The schema with names such as `$filter` made legal, and the way back from each new name."""
    names = {name: name for name in schema["properties"] if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name)}
    for name in schema["properties"]:
        names[name] = names.get(name) or unique_name(name, names.values())
    renamed = schema | {"properties": {names[name]: one for name, one in schema["properties"].items()}}
    if "required" in schema:
        renamed["required"] = [names[name] for name in schema["required"]]
    return _without_lost_refs(renamed), {new: old for old, new in names.items()}


def _repaired(schema: Any) -> Any:
    """Older drafts' forms in today's, and `items` for every array."""
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in ("$schema", "$id", "id")}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if "array" in (node.get("type") or ()):
        node["items"] = node["items"] if isinstance(node.get("items"), dict) else {}
    if not isinstance(node.get("required", []), list):
        del node["required"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    for key, value in node.items():
        if key in _HOLDS_ONE:
            node[key] = _repaired(value)
        elif key in _HOLDS_LIST:
            node[key] = [_repaired(one) for one in value]
        elif key in _HOLDS_MAP:
            node[key] = {name: {} if one is True else _repaired(one) for name, one in (value or {}).items()}
    return node


def _flattened(node: Json, root: Json) -> tuple[Json, set[str]]:
    """The properties of a schema and of all its branches, and those that are required whichever is taken."""
    properties, required = dict(node.get("properties", {})), set(node.get("required", ()))
    groups = {key: node[key] for key in _COMBINATORS if node.get(key)}
    if "$ref" in node:
        groups["allOf"] = [*groups.get("allOf", ()), _repaired(_target(node["$ref"], root))]
    for key, branches in groups.items():
        parts = [_flattened(branch, root) for branch in branches]
        required |= (set.union if key == "allOf" else set.intersection)(*(names for _, names in parts))
        choices: dict[str, list[Json]] = {}
        for name, one in (item for found, _ in parts for item in found.items()):
            if one not in choices.setdefault(name, []):
                choices[name].append(one)
        for name, options in choices.items():
            properties.setdefault(name, options[0] if len(options) == 1 else {"anyOf": options})
    return properties, required


def _without_lost_refs(schema: Json) -> Json:
    for node in _nodes(schema):
        if "$ref" in node and _target(node["$ref"], schema) is None:
            del node["$ref"]
    return schema


def _nodes(schema: object) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    children = [schema.get(key) for key in _HOLDS_ONE]
    children += [one for key in _HOLDS_LIST for one in schema.get(key, ())]
    children += [one for key in _HOLDS_MAP for one in schema.get(key, {}).values()]
    for child in children:
        yield from _nodes(child)


def _target(ref: str, root: Json) -> Any:
    start, *steps = ref.split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        children = {str(index): one for index, one in enumerate(node)} if isinstance(node, list) else node
        node = children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
    return node
