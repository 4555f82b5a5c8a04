"""Compares decorated functions with plain ones. tools/fuzz_functions.py runs it."""
