"""The states of `NMCA` with several minor components. docs/methods.md describes the method."""
