"""The scans that measure redundancy between candidates."""
