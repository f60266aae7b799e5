"""Reads the schema (`model`) and writes code and documents from it (the rest)."""
