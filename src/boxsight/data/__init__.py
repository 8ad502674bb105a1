"""Datasets: reading, checking, splitting and converting them."""
