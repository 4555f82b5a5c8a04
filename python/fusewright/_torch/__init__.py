"""The torch.compile backend. docs/torch-compile.md explains it."""
