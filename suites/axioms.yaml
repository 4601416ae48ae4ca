# Every method, plugins included, against nine axioms, with a counterexample for each failure.
name: axioms
methods: [all]
metrics: [axioms]
