"""Monte Carlo over a grid of parameters: the runner, its result files and the built-in studies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
