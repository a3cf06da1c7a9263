"""Joins stores: what they must agree on, and the one store that they make together."""
