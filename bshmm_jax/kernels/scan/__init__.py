"""The recursions as `lax.scan`s: the reference, the accelerators' path, and all derivatives.

Each operation takes one sequence, and is documented in the seam, which maps it over a batch.
"""
