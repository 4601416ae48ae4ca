"""Makes boards of a suite."""
