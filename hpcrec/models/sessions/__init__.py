"""The session transformer, which never computes on padding. Private.

An *event* is one item of a session with its side features. A *token* is a position that the
transformer reads: an event, or the mask that hides one. A *query* is a token whose output is
scored against the items.
"""
