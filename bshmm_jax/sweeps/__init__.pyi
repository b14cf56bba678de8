from .layout import Ratio as Ratio
from .runner import sweep as sweep
from .store import read_result as read_result
