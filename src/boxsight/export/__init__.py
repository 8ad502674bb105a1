"""Turning a torch detector into a graph that runs without torch."""
