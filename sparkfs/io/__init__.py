"""Paths, file formats, file systems, atomic writes and the archive format."""
