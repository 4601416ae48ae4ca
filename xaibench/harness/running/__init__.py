"""Computes what the cache lacks of a board, here or on workers, and gathers it into a result."""
