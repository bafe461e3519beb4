"""Reads the methods out of a manifest's text."""

from dataclasses import dataclass, field

from ._types import Type


@dataclass(frozen=True)
class Field:
    """An argument or a reply."""

    name: str
    kind: str
    type: Type

    @property
    def is_inline(self) -> bool:
        return self.kind in ("value", "slice")

    def __str__(self) -> str:
        forms = {
            "slice": "&[{}]",
            "read": "Slice<{}>",
            "write": "SliceMut<{}>",
            "keep": "Kept<{}>",
            "share": "Cells<{}>",
        }
        return forms.get(self.kind, "{}").format(self.type.spelling)


@dataclass
class Signature:
    name: str
    arguments: list[Field] = field(default_factory=list)
    reply: Field = Field("", "value", Type.parse("()", 0))
    error: Type | None = None
    """The error of a `Result`, whose value is then the reply."""

    def __str__(self) -> str:
        reply = f"Result<{self.reply}, {self.error.spelling}>" if self.error else self.reply
        return f"{self.name}({', '.join(f'{argument.name}: {argument}' for argument in self.arguments)}) -> {reply}"


def _field(name: str, text: str) -> Field:
    kind, size, _, spelling = text.split(" ", 3)
    return Field(name, kind, Type.parse(spelling, int(size)))


def parse(text: str) -> tuple[str, list[Signature]]:
    """The service's name, and its methods."""
    service = ""
    methods: list[Signature] = []
    for line in text.splitlines():
        match line.split(" ", 1):
            case ["service", name]:
                service = name
            case ["method" | "lane-method" | "flow", name]:
                methods.append(Signature(name))
            case ["argument", rest]:
                methods[-1].arguments.append(_field(*rest.split(" ", 1)))
            case ["reply", rest]:
                methods[-1].reply = _field("", rest)
            case ["error", rest]:
                both, error = methods[-1].reply.type, _field("", rest).type
                spelling = both.spelling.removeprefix("Result<").removesuffix(f",{error.spelling}>")
                methods[-1].reply = Field("", "value", Type.parse(spelling, both.size - error.size - 1))
                methods[-1].error = error
    return service, methods
