"""`fuse`, and the array functions that it traces."""
