"""File formats, all read through one array protocol."""
