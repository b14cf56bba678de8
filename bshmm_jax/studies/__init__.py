"""The built-in studies, which `sweeps` runs and `plots` draws. Each is a folder.

`kernel.py` defines `kernel`, whose annotations say what a study file may set, and `dims` if it has
array-valued results. `study.toml` holds the defaults. `figure.py`, if there is one, defines `draw`.
"""
