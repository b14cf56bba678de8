from .layout import Ratio as Ratio
from .runner import sweep as sweep
from .store import read_result as read_result
from .study_file import run_study as run_study
from .study_file import study_names as study_names
