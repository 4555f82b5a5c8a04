"""The definition API: `FusionDefinition` and its operations. docs/definition-api.md explains it."""
