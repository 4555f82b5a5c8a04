"""Checks on each call for what PyTorch's tracing builds in, and Dynamo does not guard."""
