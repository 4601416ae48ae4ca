"""A result: its files, and the statistics that follow from its scores."""
