"""The registry of tasks, the four built-in ones, and the functions that open them."""
