"""The figures of the built-in studies: for each, a module of its name that defines `draw`."""
