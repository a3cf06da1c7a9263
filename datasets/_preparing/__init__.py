"""The ways to make a store: import, prepare and simulate."""
