from tests.sweeps.conftest import close_figures as close_figures
