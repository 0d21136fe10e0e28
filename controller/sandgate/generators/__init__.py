"""Lets other tools score their candidates on train, in the sandbox, and submit their best."""
