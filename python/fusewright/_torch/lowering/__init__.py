"""Translates one ATen graph into one fusion, with calls to PyTorch for what kernels cannot do."""
