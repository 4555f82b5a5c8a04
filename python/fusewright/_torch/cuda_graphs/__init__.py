"""Captures and replays CUDA graphs, for mode='reduce-overhead'."""
