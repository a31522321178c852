"""Entry point for cluster tooling that expects one; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
