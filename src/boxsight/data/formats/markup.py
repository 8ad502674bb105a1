"""Reading XML, for the formats that use it."""

import re
from typing import Any

from lxml import etree

from boxsight.data.text import fault, read_bytes

Element = Any

_FIRST_TAG = re.compile(rb"<([A-Za-z][\w.-]*)")


def root_tag(path: str) -> str:
    """The name of a file's outermost element, from its first bytes."""
    match = _FIRST_TAG.search(read_bytes(path, 2048).replace(b"\0", b""))
    return match[1].decode().lower() if match else ""


def read_xml(path: str) -> Element:
    """The root element, with tags in lower case and without namespaces. No entity is expanded."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    data = read_bytes(path)
    content = data.lstrip(b" \t\r\n")  # XML forbids even a blank line before its declaration
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        line = (error.lineno or 1) + data.count(b"\n", 0, len(data) - len(content))
        raise fault(
            path, line, f"the XML is broken: {str(error.msg).split(', line')[0]}"
        ) from error
    for element in root.iter("*"):
        if not (tag := str(element.tag)).islower() or "}" in tag:
            element.tag = tag.rpartition("}")[2].lower()
    return root


def text_of(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
