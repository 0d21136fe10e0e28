"""Projects and candidates: what users write, read into typed models."""
