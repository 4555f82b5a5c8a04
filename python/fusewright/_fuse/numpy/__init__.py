"""Traces functions of NumPy and CuPy arrays. Types, shapes and views are asked of NumPy itself."""
