"""The `stagewise` command."""
