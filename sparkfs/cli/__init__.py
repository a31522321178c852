"""The sparkfs command and config files."""
