"""Benchmarks against peer libraries. They are not part of the package."""
