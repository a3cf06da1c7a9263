"""Joins stores."""
