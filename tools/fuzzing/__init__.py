"""The differential fuzzer: random fusions, run as generated kernels and on the evaluator."""
