"""Cameras and network addresses: telling them from files, and naming them without their secrets."""

import os
import re
from collections import Counter
from collections.abc import Iterable

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps")

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
# Also as people mistype one: with one slash, or with no scheme.
_IN_TEXT = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/+\S*[^\s:;,'\"]|[^\s/:'\"]+:[^\s/\\]+@(?=\S)")
_CAMERA = re.compile(r"[1-9]?[0-9]")  # from 100 on, OpenCV's numbers name its drivers
_PARAMETERS = re.compile(r"[?#;].*|[^/?#;]*=.*", re.DOTALL)


def is_remote(source: object) -> bool:
    """Whether it is an address or a camera's number. A file of that name comes first."""
    if not isinstance(source, str):
        return isinstance(source, int)
    return bool(_SCHEME.match(source)) or bool(
        _CAMERA.fullmatch(source) and not os.path.lexists(source)
    )


def public_name(source: str) -> str:
    """An address without its user, password or parameters, which may hold a password too.

    >>> public_name("rtsp://me:p@ss/word@10.0.0.2:554/main?token=x")
    'rtsp://10.0.0.2:554/main'
    >>> public_name("http://cam/user=me&pwd=p@ss"), public_name("0")
    ('http://...', 'camera 0')
    """
    if source.isdecimal():
        return f"camera {source}"
    scheme, _, rest = source.partition(":/")
    hidden, _, place = (rest := rest.lstrip("/")).rpartition("@")
    if not re.match(r"[^/]*[:@]", rest):  # a bare host, so any @ is the path's own
        hidden, place = "", rest
    if "=" in hidden:  # the @ may be within a parameter, and what follows it a password's end
        return f"{scheme}://..."
    return f"{scheme}://{_PARAMETERS.sub('', place)}"


def public_names(sources: Iterable[str]) -> dict[str, str]:
    """Each one's public name, numbered where only their secrets differ."""
    names, seen = {}, Counter[str]()
    for source in dict.fromkeys(sources):
        seen[name := public_name(source)] += 1
        names[source] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return names


def hide_secrets(text: str) -> str:
    """A message that may quote an address, as one does when it is given to the wrong flag."""
    return _IN_TEXT.sub(lambda found: public_name(found[0]) if ":/" in found[0] else "", text)
