"""Compiles steps to a read program, and carries out read plans."""
