"""One writer for each label format."""
