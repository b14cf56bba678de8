"""The recursions as `lax.scan`s: the reference, and all that an accelerator runs.

Each operation takes a whole batch, and is documented in the seam. Start with `blocks.py`, which
runs any recursion, and `trellis.py`, which has the forward and backward ones.
"""
