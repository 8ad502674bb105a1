"""Small images with known content."""

import numpy as np
from PIL import Image

RED, GREEN, BLUE = range(3)


def cells(*painted, height=64, width=96):
    """Black, with an 8x8 cell of pure colour for each (column, row, channel)."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for column, row, channel in painted:
        pixels[row * 8 : row * 8 + 8, column * 8 : column * 8 + 8, channel] = 255
    return pixels


def noise(height=48, width=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"quality": 98, "subsampling": 0, **options})
    return path


def random_boxes(random, count, side=100.0, largest=40.0):
    corner = random.uniform(0, side, (count, 2))
    return np.hstack([corner, corner + random.uniform(1, largest, (count, 2))]).astype(np.float32)
