"""Threads, buffers, paths, progress bars, and what the machine has."""
