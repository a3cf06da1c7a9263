"""Lightning, and the drop-in functions for existing scripts."""
