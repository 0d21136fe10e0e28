"""Runs untrusted code in containers. Nothing here imports `sandgate`."""
