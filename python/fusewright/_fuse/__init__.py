"""`fuse`, and the array functions that it traces."""

from . import traced  # noqa: F401  (first, since it and the functions import each other)
