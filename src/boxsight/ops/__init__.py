"""Tensor operations that detectors are built from."""
