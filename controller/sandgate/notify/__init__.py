"""Sends the outbox by webhook and e-mail."""
