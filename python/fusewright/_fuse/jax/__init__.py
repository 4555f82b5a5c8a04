"""Traces functions of JAX arrays. JAX makes the jaxpr, and kernels run inside XLA's programs."""
