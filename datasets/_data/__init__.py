"""Samples as they are stored, and the way from there to a batch."""
