from . import files as files
from . import ising as ising
from . import plots as plots
from . import sweeps as sweeps
from .sweeps.runner import sweep as sweep
