"""Scoring predictions, and explaining the score."""
