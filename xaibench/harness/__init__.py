"""From a suite to a stored, ranked result."""
