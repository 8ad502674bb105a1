"""Finding models by name or path, and caching their conversions."""
