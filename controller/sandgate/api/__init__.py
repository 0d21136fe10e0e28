"""The HTTP API: one router per file, each thin over an area of the service."""
