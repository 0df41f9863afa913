"""A schema that a model is held to. The APIs that can do so take only a part of JSON Schema."""

from ..._util.json import to_json_value
from .messages import Message
from .tools import subschemas, with_rules

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "propertyNames", "not"),
)


def requires_everything(schema: Message) -> bool:
    """Whether each object requires all its properties and allows no others, as one API's strict mode demands."""
    objects = [each for each in subschemas(schema) if _is_object(each)]
    return _is_object(schema) and all(
        each.get("additionalProperties") is False
        and all(name in _listed(each) for name in each.get("properties") or ())
        for each in objects
    )


def closed(schema: Message) -> Message | None:
    """A copy whose objects allow no other properties, and whose bounds are only words. None if one must be open."""
    copy: Message = to_json_value(schema)
    for each in subschemas(copy):
        if _is_object(each) and (
            each.setdefault("additionalProperties", False) is not False or "properties" not in each
        ):
            return None
        if "oneOf" in each and "anyOf" not in each:
            each["anyOf"] = each.pop("oneOf")
        if bounds := {key: each.pop(key) for key in _BOUNDS if key in each}:
            each["description"] = with_rules(each.get("description"), bounds)
    return copy or None


def _is_object(schema: Message) -> bool:
    return schema.get("type") == "object" or "properties" in schema


def _listed(schema: Message) -> set[object]:
    return {*schema.get("required", ())}
