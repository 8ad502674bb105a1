"""Reading JSON into typed records, with errors that name the line."""

import codecs
import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from boxsight.data.text import fault, read_bytes
from boxsight.errors import DatasetError

T = TypeVar("T")

_ITEM = re.compile(r"at `\$(?:\.(\w+))?\[(\d+)\]")
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_PIECE_BYTES = 2**18


def read_json(path: str, kind: type[T]) -> T:
    """Fields that `kind` does not name are skipped, and cost no memory."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(data, type=kind, strict=False)
    except msgspec.ValidationError as error:
        if item := _ITEM.search(str(error)):
            raise item_fault(path, item[1], int(item[2]), str(error)) from error
        raise fault(path, None, str(error)) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if place := re.search(r"\(byte (\d+)\)", str(error)):
            line = data.count(b"\n", 0, int(place[1])) + 1
            raise fault(path, line, str(error).removesuffix(place[0]).strip()) from error
        if "truncated" in str(error):
            line = data.rstrip().count(b"\n") + 1
            raise fault(path, line, "the file ends before the JSON is complete") from error
        raise fault(path, None, "the text is not UTF-8; save it as UTF-8") from error
    except RecursionError:
        raise fault(path, None, "the JSON is nested too deeply") from None


def in_pieces(listed: msgspec.Raw, kind: type[T]) -> Iterator[list[T]]:
    """A long list of objects, a thousand or so at a time, so that their memory is reused."""
    text, decoder = memoryview(listed), msgspec.json.Decoder(list[kind], strict=False)  # type: ignore[valid-type]
    if text[0] != ord("["):
        raise msgspec.ValidationError("expected a list")
    start, size = 1, _PIECE_BYTES
    while cut := _BETWEEN_OBJECTS.search(text, start + size):
        try:
            items = decoder.decode(b"".join([b"[", text[start : cut.start() + 1], b"]"]))
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # the cut fell inside an item: only one between two can parse
            size = 2 * (cut.end() - start)
            continue
        yield items
        start, size = cut.end() - 1, _PIECE_BYTES
    yield decoder.decode(b"".join([b"[", text[start:]]))


def item_fault(path: str, key: str | None, index: int, cause: str) -> DatasetError:
    """An error at one item of the document's list `key`, or of the document if it is a list."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        listed = msgspec.json.decode(data, type=dict[str, msgspec.Raw])[key] if key else data
        item = msgspec.json.decode(listed, type=list[msgspec.Raw])[index]
    except (msgspec.MsgspecError, LookupError, RecursionError):  # it is broken further on as well
        return fault(path, None, cause)
    return fault(path, data.count(b"\n", 0, data.find(bytes(item))) + 1, cause)
