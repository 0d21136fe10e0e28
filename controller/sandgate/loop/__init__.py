"""The improvement loop. `cycle` reads top to bottom; `campaign` and `autopilot` repeat it."""
