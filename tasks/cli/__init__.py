"""The `minidl` command."""
