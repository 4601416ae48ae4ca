"""The fast path: a model as a list of operations, with backward rules of our own."""
