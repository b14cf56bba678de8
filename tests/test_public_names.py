"""Every public name has the docstring from which its API page is made."""

import bshmm_jax as bs

NAMESPACES = [bs, *(value for name in bs.__all__ if hasattr(value := getattr(bs, name), "__all__"))]


def is_documented(value):
    """Named tuples and dataclasses make a docstring up from their fields."""
    return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")


def test_every_public_name_has_a_docstring_of_its_own():
    public = {name: getattr(space, name) for space in NAMESPACES for name in space.__all__}
    assert {"viterbi", "Poisson", "read_table"} <= public.keys()
    assert [name for name, v in public.items() if callable(v) and not is_documented(v)] == []
