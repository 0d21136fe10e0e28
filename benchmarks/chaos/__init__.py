"""Drives candidates with known verdicts through a real stack while faults hit it."""
