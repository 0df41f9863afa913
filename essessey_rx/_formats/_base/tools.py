"""Tools as a request declares them. Each is a dict of `name`, `description` and `parameters`, a JSON Schema."""

import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from ..._util.json import json_text, loads, to_json_value, without_none
from .messages import Message

PLAIN_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PORTABLE_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")  # every format takes these
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_REF_TO_CHOICE = re.compile(r'"\$ref":"#/(?=(any|one|all)Of/)')
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "not", *_COMBINATORS)  # each is one schema, or a list


def portable_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct name for each, which every format takes. One that they all take already stays as it is."""
    mapped = dict.fromkeys(names, "")
    taken = {name for name in mapped if _PORTABLE_NAME.fullmatch(name)}
    for name in mapped:
        plain = name
        if not _PORTABLE_NAME.fullmatch(name):
            plain = re.sub(r"[^a-zA-Z0-9_-]|^(?![a-zA-Z_])", "_", name)
            while plain in taken or not _PORTABLE_NAME.fullmatch(plain):
                plain = f"{plain[:55]}_{sha256(ascii((name, plain)).encode()).hexdigest()[:8]}"
        taken.add(plain)
        mapped[name] = plain
    return mapped


def declaration(tool: Message, schema_key: str = "parameters") -> Message:
    """Some APIs refuse an empty description."""
    named = without_none(name=tool["name"], description=tool["description"] or None)
    return named | {schema_key: _object_schema(tool["parameters"])}


def _object_schema(parameters: Mapping[str, Any]) -> Message:
    """A copy, mended where a provider would refuse it: the top is a plain object, and each array has `items`."""
    schema: Message = to_json_value(parameters)
    schema = resolved(schema, schema)
    if choices := {key: schema.pop(key) for key in _COMBINATORS if isinstance(schema.get(key), list)}:
        schema = _with_choices_merged(schema, choices)
    for each in subschemas(schema):
        if has_type(each, "array"):
            each.setdefault("items", {})
    return {"type": "object", "properties": {}} | schema | {"type": "object"}


def _with_choices_merged(schema: Message, choices: dict[str, list[Any]]) -> Message:
    """It allows all that the choices do, and its description has their exact rules."""
    forms: dict[str, dict[str, Any]] = {}  # of each property, by their JSON
    required = [*_field(schema, "required", list)]
    for key, listed in choices.items():
        for choice in (resolved(each, schema) for each in listed):
            required += _field(choice, "required", list) if key == "allOf" else []
            for name, form in _field(choice, "properties", dict).items():
                forms.setdefault(name, {})[json_text(form)] = form
    merged = {name: {"anyOf": [*each.values()]} if len(each) > 1 else each.popitem()[1] for name, each in forms.items()}
    schema |= {"properties": merged | _field(schema, "properties", dict)}
    schema |= {"required": [*dict.fromkeys(required)]} if required else {}
    if _REF_TO_CHOICE.search(json_text(schema)):
        schema["$defs"] = _field(schema, "$defs", dict) | {"_choices": choices}
        schema = loads(_REF_TO_CHOICE.sub(r"\g<0>$defs/_choices/", json_text(schema)))
    return schema | {"description": with_rules(schema.get("description"), choices)}


def _field(schema: Message, key: str, kind: type) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def has_type(schema: Message, name: str) -> bool:
    types = schema.get("type")
    return name in (types if isinstance(types, list) else [types])


def resolved(schema: object, root: Message) -> Message:
    """With a `$ref` at its top replaced by that definition. Deeper ones stay, since they may be recursive."""
    if not isinstance(schema, dict):
        return {}
    place, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    target = root[place].get(name) if isinstance(root.get(place), dict) else None
    return target | {k: v for k, v in schema.items() if k != "$ref"} if isinstance(target, dict) else schema


def with_rules(description: object, rules: Message) -> str:
    """For the parts of a schema that an API has no place for. The model can still read them."""
    return f"{description or ''}\nIt must fit this JSON Schema: {json_text(rules)}".lstrip()


def subschemas(root: Message) -> Iterator[Message]:
    """The schema and all those in it. Each may be changed before the next is asked for."""
    schemas: list[Any] = [root]
    while schemas:
        if isinstance(schema := schemas.pop(), list):
            schemas += schema
        elif isinstance(schema, dict):
            yield schema
            schemas += [schema[key] for key in schema.keys() & _SCHEMAS]
            schemas += [
                [*schema[key].values()] for key in schema.keys() & _SCHEMA_MAPS if isinstance(schema[key], dict)
            ]
