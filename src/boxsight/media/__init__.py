"""Images, where they come from, and drawing on them."""
