from .sweep_results import sweep_panel as sweep_panel
from .sweep_results import sweep_result as sweep_result
