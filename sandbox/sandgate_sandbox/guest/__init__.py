"""Code that runs inside containers: standard library only, Python 3.10 or later."""
