"""The parts of `tools/fuzz_programs.py`."""
