"""Makes 12-megapixel photographs by tiling small ones, so that they are as detailed as real ones.

python benchmarks/photographs.py IMAGES OUTPUT COUNT
"""

import sys
from itertools import cycle, product
from pathlib import Path

from measure import images_in
from PIL import Image

WIDTH, HEIGHT, ACROSS = 4000, 3000, 4


def main(source: str, output: str, count: str) -> None:
    tiles = cycle(images_in(Path(source)))
    size = WIDTH // ACROSS, HEIGHT // ACROSS
    Path(output).mkdir(parents=True)
    for number in range(int(count)):
        photograph = Image.new("RGB", (WIDTH, HEIGHT))
        for column, row in product(range(ACROSS), repeat=2):
            photograph.paste(
                Image.open(next(tiles)).resize(size), (column * size[0], row * size[1])
            )
        photograph.save(Path(output, f"{number}.jpg"), quality=95)


if __name__ == "__main__":
    main(*sys.argv[1:])
