"""One trainer for every family. `options`, `recipe` and `calls` import no torch."""
