"""Which sites to label: gains, information, excerpts and plans. All are pure and jittable."""
