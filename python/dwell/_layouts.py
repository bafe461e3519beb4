"""Makes types, and the classes of structs and enums, from the layouts in a manifest."""

import functools
import inspect
import json
from dataclasses import replace
from typing import Any

import numpy as np

from . import _native
from ._records import Struct, Value, Variant, python_name
from ._types import NUMBERS, Member, Type

Layout = dict[str, Any]


class Spelling(str):
    """A Rust type as an annotation, which `help` shows without quotes."""

    __repr__ = str.__str__


def type_of(spelling: str, layout: Layout, as_first_release: bool) -> Type:
    """The type of a layout. The first release went by spellings alone, and `load` keeps to that where they differ."""
    spelled, described = Type.parse(spelling, layout["size"]), _described(json.dumps(layout))
    if layout["size"] == 0 or as_first_release and spelled.has_numbers:
        return spelled
    was_bytes = as_first_release and (described.has_numbers or bool(described.shape))
    return replace(described, spelling=spelling, was_bytes=was_bytes)


def as_reply(own: Type) -> Type:
    """A reply that must still be bytes becomes the one field of a `Value`."""
    if not own.was_bytes:
        return own
    field = {"name": "value", "doc": "", "offset": 0, "type": own.layout}
    return _described(json.dumps({"kind": "value", "name": "Value", "doc": "", "size": own.size, "fields": [field]}))


@functools.cache
def _described(text: str) -> Type:
    """The type of a layout in JSON. Equal layouts share a class, in whichever services and libraries they are."""
    layout = json.loads(text)
    size = layout["size"]
    opaque = Type(layout.get("name", f"[u8;{size}]"), size, np.dtype((np.void, size)), layout=layout)
    match layout["kind"]:
        case "number" if code := (NUMBERS | {"f16": "f2"}).get(layout["name"]):
            return replace(opaque, dtype=np.dtype(code))
        case "array" if size > 0:
            element = _described(json.dumps(layout["element"]))
            spelling, shape = f"[{element.spelling};{layout['len']}]", (layout["len"], *element.shape)
            is_packed = layout["align"] > layout["element"]["align"]
            return replace(element, spelling=spelling, size=size, shape=shape, is_packed=is_packed, layout=layout)
        case "struct" | "value":
            return _struct(opaque, layout, text)
        case "enum":
            return replace(opaque, variants=_enum(layout, text))
    return opaque


def _rebuild(text: str, data: bytes) -> object:
    """Unpickles a struct or a variant."""
    return _described(text).from_bytes(data)


def _struct(opaque: Type, layout: Layout, text: str) -> Type:
    fields = [field for field in layout["fields"] if field["type"]["size"] > 0]
    members = tuple(Member(own["name"], own["offset"], _described(json.dumps(own["type"]))) for own in fields)
    dtype = np.dtype(
        {
            "names": [member.name for member in members],
            "formats": [member.type.whole_dtype for member in members],
            "offsets": [member.offset for member in members],
            "itemsize": opaque.size,
        }
    )
    shown = {python_name(member.name): Spelling(member.type.spelling) for member in members if not member.is_padding}
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    namespace = {
        "__slots__": (),
        "__module__": "dwell",
        "__doc__": layout["doc"] or None,
        "__match_args__": tuple(shown),
        "__signature__": inspect.Signature([inspect.Parameter(name, either, annotation=shown[name]) for name in shown]),
        "__dwell_dtype__": dtype,
        "__dwell_rebuild__": (_rebuild, text),
    }
    for member, field in zip(members, fields, strict=True):
        doc = f"{member.type.spelling}\n\n{field['doc']}".strip()
        namespace[python_name(member.name)] = property(_native.FieldReader(member.type.form, member.offset), doc=doc)
    record: Any = type(layout["name"], (Value if layout["kind"] == "value" else Struct,), namespace)
    own = replace(opaque, dtype=dtype, record=record, members=members)
    record.__dwell_encode__ = own.encode
    record.__dwell_array__ = lambda items: own.as_own(own.to_array(items, many=True)).copy()
    return own


def _enum(layout: Layout, text: str) -> type[Variant]:
    def encode(discriminant: int) -> bytes:
        return discriminant.to_bytes(layout["size"], "little", signed=discriminant < 0)

    members = {python_name(variant["name"]): encode(variant["value"]) for variant in layout["variants"]}
    variants: Any = Variant(layout["name"], members, module="dwell")  # type: ignore[call-overload]
    variants.__doc__ = layout["doc"]
    variants.__dwell_rebuild__ = (_rebuild, text)
    for member, variant in zip(variants, layout["variants"], strict=True):
        member.__doc__, member.discriminant = variant["doc"], variant["value"]
    return variants  # type: ignore[no-any-return]
