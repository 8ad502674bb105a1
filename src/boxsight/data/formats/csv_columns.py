"""Finds a table's header, and works out what its columns are."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Form = Literal["corners", "corner and size", "center and size", "one cell"]

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
# Each column's usual names, best first, in lower case and without punctuation.
_NAMES = {
    "image": "filename imagename imagepath filepath imagefile imgname imgpath image file path img"
    " imageid imgid frame",
    "class": "classname labelname categoryname class label category classes labels name object"
    " celltype classid labelid categoryid type",
    "x1": "xmin x1 left xtl minx bboxx bboxleft bboxxmin topleftx x",
    "y1": "ymin y1 top ytl miny bboxy bboxtop bboxymin toplefty y",
    "x2": "xmax x2 right xbr maxx bboxxmax bottomrightx",
    "y2": "ymax y2 bottom ybr maxy bboxymax bottomrighty",
    "cx": "xcenter cx xc centerx xcentre centrex",
    "cy": "ycenter cy yc centery ycentre centrey",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "bbox": "bbox box",
    "image width": "imagewidth imgwidth width",
    "image height": "imageheight imgheight height",
    "crowd": "iscrowd isgroupof crowd",
    "difficult": "difficult",
    "split": "split subset set",
}
_FORMS: dict[Form, tuple[str, ...]] = {
    "corners": ("x1", "y1", "x2", "y2"),
    "center and size": ("cx", "cy", "w", "h"),
    "corner and size": ("x1", "y1", "w", "h"),
    "one cell": ("bbox",),
}
# No header: the order that RetinaNet's tools write.
_BARE_ROW = re.compile(r"[^,]+\.\w{3,4}(,\s*[\d.]*){4},[^,]*")
_BARE_COLUMNS = {"image": 0, "x1": 1, "y1": 2, "x2": 3, "y2": 4, "class": 5}


@dataclass(frozen=True)
class Columns:
    """Where a table's data start, and which column holds what."""

    first_line: int  # from 0
    separator: str
    form: Form
    places: dict[str, int]
    width: int

    @property
    def box(self) -> tuple[str, ...]:
        return _FORMS[self.form]


def find_columns(lines: Sequence[str]) -> Columns | None:
    """The header is the first line that names an image and a box, below any titles."""
    for number, line in enumerate(lines[:_TITLE_ROWS]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000].replace("\0", "")], delimiter=separator), [])
            places = _places([re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells])
            for form, box in _FORMS.items():
                if {"image", *box} <= places.keys():
                    taken = {
                        places[name] for name in box
                    }  # `width` may be the box's or the image's
                    mine = {k: v for k, v in places.items() if k in box or v not in taken}
                    return Columns(number + 1, separator, form, mine, len(cells))
    first = next((line.strip() for line in lines[:_TITLE_ROWS] if line.strip()), "")
    return Columns(0, ",", "corners", _BARE_COLUMNS, 6) if _BARE_ROW.fullmatch(first) else None


def _places(cells: list[str]) -> dict[str, int]:
    places = {}
    for meaning, names in _NAMES.items():
        if name := next((name for name in names.split() if name in cells), None):
            places[meaning] = cells.index(name)
    # With both `w` and `width`, the box's is the one that follows its position.
    y = places.get("cy", places.get("y1", len(cells)))
    if {"w", "h", "height"} <= set(cells) and cells[y + 1 : y + 2] == ["width"]:
        swapped = {"w": "width", "h": "height", "image width": "w", "image height": "h"}
        places |= {meaning: cells.index(name) for meaning, name in swapped.items()}
    if "image" not in places and "name" in cells:
        places["image"] = cells.index("name")
        places = {k: v for k, v in places.items() if k == "image" or v != places["image"]}
    return places
