"""Filtering, decoding and asking for labels while a sequence is still arriving."""
