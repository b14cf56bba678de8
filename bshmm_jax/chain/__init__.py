"""Recursions over a chain, and the one place that schedules them.

Arrays here are *packed*: time first, then states, and last the *lanes*, one for each block of each
sequence. A step of a scan thus works on whole vectors of lanes, on any device.
"""
