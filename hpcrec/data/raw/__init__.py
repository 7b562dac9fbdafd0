"""Reads raw logs, as text or Parquet, and writes made-up ones. Private."""
