"""A request to a model as it is being read. Each `read_body.py` fills one in, and it stays with the ModelRequest."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple, cast

from ..._model.conversation import User
from ..._model.request import EFFORTS, ModelRequest, Settings, SystemMessage, attach_origin, attached_origin
from ..._model.turn import Turn
from ..._util.json_node import NUMBER, JsonNode
from .posted import posted_name
from .posted_item import Excerpt, PostedItem

ReadParts = Callable[[PostedItem, JsonNode], None]
_NO_CALL = "[This is the result of a tool call that is not in the conversation.]"
_KINDS: dict[object, Any] = {float: NUMBER, int: int, str: str, bool: bool}


class PostedTool(NamedTuple):
    """`entry` is in the body's list of tools. `fields` is the object in it that has the name."""

    tool: dict[str, Any]
    entry: JsonNode
    fields: JsonNode
    schema_key: str
    rest: PostedItem  # its marks and losses
    loaded_by: PostedItem | None = None  # if it is declared in the history


class PostedRequest:
    def __init__(self, body: JsonNode, format: str) -> None:
        self.body, self.format = body, format
        self.system = PostedItem(User, format)
        self.items: list[PostedItem] = []
        self.history: list[User | Turn] = []  # the very objects that the request was given, one for each item
        self.tools: list[PostedTool] = []
        self.tool_choice: str | dict[str, Any] | None = None
        self.settings: dict[str, Any] = {}
        self.places: dict[str, str] = {}  # of the settings, as paths with dots
        self.aliases: list[str] = []  # the settings whose place is not where our writer would put them
        self.other_limits: list[JsonNode] = []  # a server may read one of these in place of the setting
        self.not_portable: list[JsonNode] = []  # the fields without which another provider's answer would be wrong
        self._taken: dict[str, Any] = {}  # the paths that have been read, as a tree whose leaves are True
        self._turns_by_call: dict[str, list[PostedItem]] = {}  # of the calls that have no result yet

    def node_at(self, path: str) -> JsonNode:
        node = self.body
        for key in path.split("."):
            node = node[key]
        return node

    def take(self, path: str) -> JsonNode:
        """What is never taken is the request's `extra`."""
        *outer, last = path.split(".")
        tree = self._taken
        for key in outer:
            tree = tree.setdefault(key, {})
        tree[last] = True
        return self.node_at(path)

    def read_settings(self, paths: Mapping[str, str], *, are_aliases: bool = False) -> None:
        for name, path in paths.items():
            node = self.node_at(path)
            if name not in self.settings and _is_portable(name, value := _setting_in(name, node)):
                self.take(path)
                if value is not None:
                    self.set(name, path, value)
                    self.aliases += [name] if are_aliases else []
            elif node and name == "max_tokens":
                self.other_limits.append(node)

    def set(self, name: str, path: str, value: object) -> None:
        self.settings[name], self.places[name] = value, path

    def add_tool(self, entry: JsonNode, fields: JsonNode, schema_key: str, **more: Any) -> None:
        """`more` takes the place of what `fields` has."""
        tool = {"name": posted_name(fields["name"]), "description": fields["description"].text("")}
        tool |= {"parameters": fields[schema_key].expect(dict, {})} | more
        if (strict := fields["strict"].expect(bool, None)) is not None:
            tool["strict"] = strict
        rest = PostedItem(User, self.format, nodes=[entry])
        rest.read_rest(fields, ("type", "name", "description", "strict", schema_key))
        if fields is not entry:
            rest.read_rest(entry, ("type", str(fields.key)))
        self.tools.append(PostedTool(tool, entry, fields, schema_key, rest))

    def add_native_tool(self, entry: JsonNode) -> None:
        name = entry["name"].value if isinstance(entry["name"].value, str) else entry["type"].text("")
        self.tools.append(PostedTool({"name": name, "native": entry.value}, entry, entry, "", PostedItem(User, "")))

    def add_item(self, kind: type[User | Turn], excerpt: Excerpt) -> PostedItem:
        """What the model said between two requests is one Turn, however many messages it has come in."""
        last = self.items[-1] if self.items else None
        if kind is SystemMessage and last is None:
            last = self.system
        elif not (kind is Turn and last and last.kind is Turn and not last.has_results):
            self.items.append(last := PostedItem(kind, self.format))
        else:
            last.starts.add(len(last.nodes))
        last.excerpts.append(excerpt)
        return last

    def add_bystander(self, excerpt: Excerpt) -> PostedItem:
        """A message that is no part of the history. In its own format it keeps its place."""
        item = self.items[-1] if self.items else self.system
        item.excerpts.append(excerpt._replace(is_bystander=True))
        return item

    def expect_result(self, id: str, turn: PostedItem) -> str:
        self._turns_by_call.setdefault(id, []).append(turn)
        return id

    def add_result(
        self,
        id: str,
        excerpt: Excerpt,
        node: JsonNode,
        key: str,
        read_parts: ReadParts,
        known: Container[str],
        error_flag: JsonNode | None = None,
    ) -> None:
        """It joins the Turn of its call. With none, which a provider would refuse, it becomes the user's text."""
        if turns := self._turns_by_call.get(id):
            item, content = turns.pop(), PostedItem(User, self.format)
            item.excerpts.append(excerpt)
            read_parts(content, node[key])
            item.add_result(id, node, content, error_flag)
        else:
            item = self.add_item(User, excerpt)
            item.add_text(node, _NO_CALL)
            read_parts(item, node[key])
        item.read_rest(node, known)

    def request(self) -> ModelRequest:
        self.history = [item.item() for item in self.items]
        request = ModelRequest(
            format=self.format,
            model=self.take("model").text(""),
            system="\n\n".join(self.system_texts()),
            history=self.history.copy(),
            tools=[each.tool.copy() for each in self.tools],
            tool_choice=self.tool_choice,
            stream=self.take("stream").expect(bool, False),
            settings=cast(Settings, self.settings.copy()),
            extra=_not_taken(self.body.value, self._taken),
        )
        return attach_origin(request, self)

    def system_texts(self) -> list[str]:
        return [part for part in self.system.parts if isinstance(part, str) and part.strip()]

    def places_in(self, extra: Mapping[str, Any]) -> Iterator[list[str]]:
        """The path of each field that says something. Of an object that was read in part, those are its fields."""
        return _places(extra, self._taken)


def posted_request_of(request: ModelRequest) -> PostedRequest:
    """An empty one for a request that was built by hand."""
    origin = attached_origin(request)
    return origin if isinstance(origin, PostedRequest) else PostedRequest(JsonNode(None, "body", ""), "")


def _setting_in(name: str, node: JsonNode) -> Any:
    if name == "stop" and node:
        return [each.text() for each in ([node] if isinstance(node.value, str) else node)]
    kind = _KINDS.get(Settings.__annotations__[name], dict)
    if kind is int and isinstance(node.value, float) and node.value.is_integer():  # some languages write 5 as 5.0
        return int(node.value)
    return node.expect(kind, None)


def _is_portable(name: str, value: Any) -> bool:
    """Some servers have values of their own, such as -1 for no limit. Those stay in `extra`."""
    if name == "reasoning_effort":
        return value in (None, *EFFORTS)
    return name not in ("max_tokens", "reasoning_budget", "top_k") or value is None or value >= 0


def _not_taken(fields: dict[str, Any], taken: dict[str, Any]) -> dict[str, Any]:
    rest = {}
    for key, value in fields.items():
        if key not in taken:
            rest[key] = value
        elif taken[key] is not True and isinstance(value, dict) and (inner := _not_taken(value, taken[key])):
            rest[key] = inner
    return rest


def _places(fields: Mapping[str, Any], taken: dict[str, Any]) -> Iterator[list[str]]:
    for key, value in fields.items():
        if isinstance(taken.get(key), dict) and isinstance(value, Mapping):
            yield from ([key, *path] for path in _places(value, taken[key]))
        elif value not in (None, [], {}):
            yield [key]
