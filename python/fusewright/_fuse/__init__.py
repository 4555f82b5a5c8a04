"""The decorator `fuse`. docs/architecture.md explains its parts."""
