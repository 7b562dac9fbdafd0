"""DLRM and its interactions. Private."""
