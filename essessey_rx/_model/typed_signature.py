"""What pydantic makes of a function's signature: a JSON Schema, and a validator for a call's arguments."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature, getdoc, signature, unwrap
from types import SimpleNamespace
from typing import Any, get_type_hints

from .._util.errors import ArgumentsError, PipelineError, needs_extra
from .._util.json import json_text
from .chunks import Attachment

with needs_extra("pydantic"):
    from pydantic import (
        BaseModel,
        ConfigDict,
        PydanticUndefinedAnnotation,
        PydanticUserError,
        TypeAdapter,
        ValidationError,
    )
    from pydantic.json_schema import GenerateJsonSchema
    from pydantic_core import to_jsonable_python

# "nan" would pass an approval such as `amount > 100`.
_CONFIG = ConfigDict(allow_inf_nan=False)
_NO_SCHEMA = NameError, PydanticUndefinedAnnotation, PydanticUserError, TypeError, SyntaxError, AttributeError


class _SchemaWriter(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A field's title only repeats its name, and costs tokens in every request."""
        return False

    def generator_schema(self, schema: Any) -> Any:
        """pydantic validates an Iterable only as it is read, and it can be read only once."""
        return self.handle_invalid_for_json_schema(schema, "an Iterable. Use a list")


def schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_SchemaWriter)


class TypedSignature:
    """The model cannot set a parameter that `is_hidden`, nor one that a `functools.partial` has bound."""

    def __init__(self, function: Callable[..., Any], is_hidden: Callable[[Parameter], bool]) -> None:
        try:
            parameters = signature(function := _with_bare_partials(function)).parameters.values()
        except (TypeError, ValueError):
            raise PipelineError("Tool.typed() takes a function that has a signature. Wrap this in one.") from None
        self._hidden = {each.name for each in parameters if is_hidden(each)}
        while isinstance(function := unwrap(function), partial):
            self._hidden |= function.keywords.keys()
            function = function.func
        shown = [_checked(each, function) for each in parameters if each.name not in self._hidden]
        self._adapter = _adapter_for(shown)
        self.schema = schema_of(self._adapter)
        # Beside its alias, such a name would reach the parameter through **kwargs, and not be validated as it.
        named = {each.name for each in shown if each.kind is Parameter.KEYWORD_ONLY}
        self._hidden |= named - self.schema["properties"].keys()
        self.description = getdoc(function) or ""

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        # As JSON, since a strict type takes a date or an enum from nothing else.
        given = json_text({name: value for name, value in arguments.items() if name not in self._hidden})
        try:
            return self._adapter.validate_json(given)
        except ValidationError as error:
            raise ArgumentsError.at((each["loc"], each["msg"]) for each in error.errors()) from None


def dump(value: Any) -> Any:
    if _holds_file(value):
        raise PipelineError("An Attachment is inside another value. Give it alone, or in a list beside that value.")
    return value if isinstance(value, str) else to_jsonable_python(value)


def _holds_file(value: object) -> bool:
    if isinstance(value, BaseModel | dict):
        return any(map(_holds_file, dict(value).values()))
    return isinstance(value, Attachment) or (isinstance(value, list | tuple) and any(map(_holds_file, value)))


def _with_bare_partials(function: Callable[..., Any]) -> Callable[..., Any]:
    """After `update_wrapper`, a partial has the signature of what it wraps, as if it had bound nothing."""
    inner = unwrap(function, stop=lambda each: isinstance(each, partial))
    if not isinstance(inner, partial):
        return function
    return partial(_with_bare_partials(inner.func), *inner.args, **inner.keywords)


def _checked(parameter: Parameter, function: Any) -> Parameter:
    """With its annotation resolved. Each is tried alone, so that an error can name it."""
    where = f"The parameter {parameter.name!r} of {getattr(function, '__name__', type(function).__name__)}"
    if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
        raise PipelineError(f"{where} cannot be given by name, as a model gives it. Make it an ordinary parameter.")
    if parameter.annotation is Parameter.empty:
        raise PipelineError(f"{where} has no type. Annotate it, with typing.Any if any JSON value will do.")
    try:
        names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
        holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        [annotation] = get_type_hints(holder, names, include_extras=True).values()
        kind = Parameter.VAR_KEYWORD if parameter.kind is Parameter.VAR_KEYWORD else Parameter.KEYWORD_ONLY
        parameter = parameter.replace(annotation=annotation, kind=kind)
        schema_of(_adapter_for([parameter]))
    except _NO_SCHEMA as error:
        raise PipelineError(
            f"{where} has no JSON Schema. Give it a type that pydantic knows, defined at the top of a module, "
            "and a list in place of an Iterable. "
            "If it is not for the model to set, bind it with functools.partial."
        ) from error
    return parameter


def _adapter_for(parameters: Iterable[Parameter]) -> TypeAdapter[dict[str, Any]]:
    """pydantic validates a function's arguments only by calling it. So it gets a twin, which returns them."""

    def arguments(**values: Any) -> dict[str, Any]:
        return values

    twin: Any = arguments
    twin.__signature__ = Signature(list(parameters))
    twin.__annotations__ = {name: each.annotation for name, each in twin.__signature__.parameters.items()}
    return TypeAdapter(twin, config=_CONFIG)
