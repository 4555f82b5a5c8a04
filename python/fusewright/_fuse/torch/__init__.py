"""Traces functions of PyTorch tensors, by AOTAutograd and the translator of the torch.compile backend."""
