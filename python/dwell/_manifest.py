"""Reads a manifest's text: a service's methods, their types and their doc comments."""

import functools
import hashlib
import inspect
import json
from dataclasses import dataclass, field

from ._layouts import Spelling, type_of
from ._records import python_name
from ._types import Type

_FORMS = {
    "slice": "&[{}]",
    "read": "Slice<{}>",
    "write": "SliceMut<{}>",
    "keep": "Kept<{}>",
    "share": "Cells<{}>",
    "callback": "Callback{}",
    "stream": "Sender<{}>",
}


@dataclass(frozen=True)
class Field:
    """An argument or a reply."""

    name: str
    kind: str
    type: Type
    sides: tuple[Type, ...] = ()
    """A callback's question and answer, if the manifest lists them."""

    @property
    def is_inline(self) -> bool:
        return self.kind in ("value", "slice")

    def __str__(self) -> str:
        spelling = self.type.spelling
        return _FORMS.get(self.kind, "{}").format(f"<{spelling[1:-1]}>" if self.kind == "callback" else spelling)


@dataclass
class Signature:
    name: str
    doc: str = ""
    arguments: list[Field] = field(default_factory=list)
    reply: Field = Field("", "value", Type.parse("()", 0))
    error: Type | None = None
    """The error of a `Result`, whose value is then the reply."""
    sender: tuple[int, Field] | None = None
    """A flow's end of its stream, and how many of the arguments come before it."""

    @functools.cached_property
    def for_inspect(self) -> inspect.Signature:
        """The form that `help` shows."""
        names = [python_name(argument.name) for argument in self.arguments]
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [
            inspect.Parameter(name, either, annotation=Spelling(argument))
            for name, argument in zip(names, self.arguments, strict=True)
        ]
        reply = f"Result<{self.reply}, {self.error.spelling}>" if self.error else self.reply
        if self.sender:
            reply = f"Stream<{self.sender[1].type.spelling}, {reply}>"
        return inspect.Signature(parameters, return_annotation=Spelling(reply))

    def __str__(self) -> str:
        return f"{self.name}{self.for_inspect}"


@dataclass
class Manifest:
    identity: str = ""
    """A hash of its methods and of their types' layouts."""
    name: str = ""
    doc: str = ""
    methods: dict[str, Signature] = field(default_factory=dict)
    event: Type | None = None
    is_raw: bool = False
    """Whether it is a raw kernel, which has no methods."""
    types: dict[str, Type] = field(default_factory=dict)
    """The types that travel, by their spellings. The first release listed none."""
    fingerprints: dict[str, list[str]] = field(default_factory=dict)
    """The size of each of those, and a hash of its layout."""

    def difference(self, client: "Manifest") -> str:
        """Says how a service with this manifest first differs from what a client expects."""
        for name in client.methods | self.methods:
            own, expected = (
                f"`{one.methods[name]}`" if name in one.methods else f"no `{name}`" for one in (self, client)
            )
            if own != expected:
                return f"it has {own} where the client has {expected}"
        for spelling, fingerprint in client.fingerprints.items():
            if self.fingerprints.get(spelling) != fingerprint:
                return f"`{spelling}` has another layout"
        return "the methods differ in their order or their kinds, or the events differ"

    def type(self, spelling: str, size: int) -> Type:
        return self.types.get(spelling) or Type.parse(spelling, size)

    def field(self, name: str, text: str) -> Field:
        kind, size, _, spelling = text.split(" ", 3)
        if kind != "callback":
            return Field(name, kind, self.type(spelling, int(size)))
        # It is spelled `(Question,Answer)`, and either side can have commas of its own.
        pairs = ((one, other) for one in self.types.values() for other in self.types.values())
        sides = next((pair for pair in pairs if spelling == f"({pair[0].spelling},{pair[1].spelling})"), ())
        return Field(name, kind, Type.parse(spelling, 0), sides)


@functools.cache
def parse(text: str, as_first_release: bool = True) -> Manifest:
    """With `as_first_release`, types go by their spellings where the first release did so, as those of `load` do."""
    manifest = Manifest()
    lines = [line.split(" ", 1) for line in text.split("\n") if " " in line]
    for spelling, *fingerprint, layout in (value.split(" ", 3) for key, value in lines if key == "type"):
        manifest.fingerprints[spelling] = fingerprint
        manifest.types[spelling] = type_of(spelling, json.loads(layout), as_first_release)
    layouts = [value for key, value in lines if key == "layout"]
    manifest.identity = hashlib.sha256(repr((layouts, sorted(manifest.fingerprints.items()))).encode()).hexdigest()
    method = Signature("")
    for line in lines:
        match line:
            case ["service", name]:
                manifest.name = name
            case ["about", doc]:
                manifest.doc = json.loads(doc)
            case ["method" | "lane-method" | "flow", name]:
                method = manifest.methods[name] = Signature(name)
            case ["argument", rest]:
                argument = manifest.field(*rest.split(" ", 1))
                if argument.kind == "stream":
                    method.sender = len(method.arguments), argument
                else:
                    method.arguments.append(argument)
            case ["reply", rest]:
                method.reply = manifest.field("", rest)
            case ["error", rest]:
                both, method.error = method.reply.type, manifest.field("", rest).type
                spelling = both.spelling.removeprefix("Result<").removesuffix(f",{method.error.spelling}>")
                method.reply = Field("", "value", manifest.type(spelling, both.size - method.error.size - 1))
            case ["event", rest]:
                manifest.event = manifest.field("", rest).type
            case ["shared", _]:
                manifest.is_raw = True
            case ["doc", rest]:
                name, doc = rest.split(" ", 1)
                manifest.methods[name].doc = json.loads(doc)
    return manifest
