"""Shows that a policy's controls hold on this engine, with harmless probes and its own canaries."""
