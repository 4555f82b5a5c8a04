"""Decides what passes from the forward pass to the backward pass."""
