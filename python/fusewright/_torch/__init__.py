"""The torch.compile backend. docs/torch-compile.md explains it."""

import torch

from .._version import OLDEST_TORCH

# The modules of this package would fail on some private name that an older release lacks.
if torch.__version__ < OLDEST_TORCH:
    raise ImportError(
        f"Fusewright's backend needs PyTorch {OLDEST_TORCH} or later, but this is {torch.__version__}. "
        "Run `pip install --upgrade torch`."
    )
