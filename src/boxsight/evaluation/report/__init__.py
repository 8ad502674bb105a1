"""The page that shows where a model fails."""
