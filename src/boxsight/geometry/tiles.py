"""Cuts a large image into overlapping squares."""

import numpy as np
from numpy.typing import NDArray

OVERLAP = 0.2  # of a tile's side, at least


def tile_windows(width: int, height: int, tile: int) -> NDArray[np.int64]:
    """The tiles as boxes (T, 4), row by row. The last of each row and column ends at the edge.

    >>> tile_windows(250, 80, 100).tolist()
    [[0, 0, 100, 80], [80, 0, 180, 80], [150, 0, 250, 80]]
    """
    step = tile - int(tile * OVERLAP)
    lefts, tops = ([*range(0, side - tile, step), max(side - tile, 0)] for side in (width, height))
    corners = np.stack(np.meshgrid(lefts, tops), -1).reshape(-1, 2)
    return np.hstack([corners, np.minimum(corners + tile, (width, height))])
