"""The built-in transforms, a module for each."""
