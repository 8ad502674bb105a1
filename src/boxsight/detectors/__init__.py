"""The detector families, one file each."""
