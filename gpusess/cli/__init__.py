"""The `gpusess` command."""
