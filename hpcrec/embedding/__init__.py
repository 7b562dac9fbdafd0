"""Partitions, routes, caches, stores and updates embedding rows. Private.

An *id* is a value within one table, a *key* is an id made unique across tables, a *row* is a
key's weights and optimizer state, and a *slot* is a place for a row on the device.
"""
