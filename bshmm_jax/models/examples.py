"""Ready-made models to try things on."""

from bshmm_jax.models.general import CategoricalHMM


def light_switch() -> CategoricalHMM:
    """An office seen by one motion sensor, after Anderson & Moore's slides.

    The states are 0 absent, 1 in a meeting, 2 at the computer and 3 other, and the symbol 1 is
    motion. The slides give no numbers; these make stays last 25 to 100 sites.

    >>> import bshmm_jax as bs
    >>> bs.light_switch()  # doctest: +ELLIPSIS
    CategoricalHMM(..., emission=[[0.98, 0.02], [0.35, 0.65], [0.75, 0.25], [0.05, 0.95]])
    """
    return CategoricalHMM(
        initial=[0.25, 0.25, 0.25, 0.25],
        transition=[
            [0.990, 0.002, 0.005, 0.003],
            [0.006, 0.980, 0.010, 0.004],
            [0.005, 0.005, 0.984, 0.006],
            [0.012, 0.012, 0.016, 0.960],
        ],
        emission=[[0.98, 0.02], [0.35, 0.65], [0.75, 0.25], [0.05, 0.95]],
    )
