"""Makes a board of the objects that a Python caller passes."""
