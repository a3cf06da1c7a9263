"""Reads a file on a web server or in a bucket by ranges of bytes, and keeps samples on disk."""
