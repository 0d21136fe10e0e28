"""Sandgate: the gate between programs that write changes and production."""
