from .chains import chain as chain
from .checks import check as check
from .curves import budget as budget
from .curves import learning_curves as learning_curves
from .images import lattice as lattice
from .sweep_results import sweep_panel as sweep_panel
from .sweep_results import sweep_result as sweep_result
