"""A schema that a model is held to. The APIs that can do so take only a part of JSON Schema."""

import re
from graphlib import CycleError, TopologicalSorter

from ..._util.json import to_json_value
from .messages import Message
from .tools import has_type, subschemas, with_rules

_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_RARE_RULES = ["uniqueItems", "minProperties", "maxProperties", "propertyNames", "patternProperties", "contains"]
_RARE_RULES += ["not", "if", "then", "else", "dependentRequired", "dependentSchemas"]
_BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"]
_BOUNDS += ["minItems", "maxItems"]
_LOOKS_AROUND = re.compile(r"\(\?[=!<]|\\[bB1-9]")


def requires_everything(schema: Message) -> bool:
    """Whether it suits the strict mode in which each object requires all its properties, and allows no others."""
    return _is_object(schema) and not any(
        _rare_rules(each)
        or each.keys() & {"allOf", "oneOf"}
        or (_is_object(each) and (each.get("additionalProperties") is not False or _has_optional(each)))
        for each in subschemas(schema)
    )


def closed(schema: Message) -> Message | None:
    """A copy whose objects allow no other properties, and whose bounds are only words.

    None if an object in it must be open, or it is recursive.
    """
    copy: Message = to_json_value(schema)
    for each in subschemas(copy):
        if _is_object(each) and (
            each.setdefault("additionalProperties", False) is not False or "properties" not in each
        ):
            return None
        if "oneOf" in each and not each.keys() & {"anyOf", "type"}:
            each["anyOf"] = each.pop("oneOf")
        if rules := {key: each.pop(key) for key in (*_BOUNDS, "oneOf", *_rare_rules(each)) if key in each}:
            each["description"] = with_rules(each.get("description"), rules)
    return copy if copy and not _is_recursive(copy) else None


def _rare_rules(schema: Message) -> list[str]:
    """Those that no API holds a model to."""
    odd = {"format": schema.get("format") not in _FORMATS, "pattern": _LOOKS_AROUND.search(str(schema.get("pattern")))}
    return [key for key in _RARE_RULES if key in schema] + [key for key in odd if odd[key]]


def _is_object(schema: Message) -> bool:
    return "properties" in schema or has_type(schema, "object")


def _has_optional(schema: Message) -> bool:
    return not {*schema.get("properties", ())} <= {*schema.get("required", ())}


def _is_recursive(root: Message) -> bool:
    named = {f"#/{key}/{name}": each for key in ("$defs", "definitions") for name, each in root.get(key, {}).items()}
    uses = {
        ref: {str(each["$ref"]) for each in subschemas(schema) if "$ref" in each}
        for ref, schema in (named | {"#": root}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False
