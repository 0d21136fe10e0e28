"""One submission's way from the static check to the held-out report."""
