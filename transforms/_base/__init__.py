"""Argument checks, types, messages and hashing, which everything else uses."""
