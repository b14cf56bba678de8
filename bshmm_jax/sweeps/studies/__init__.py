"""The built-in studies. Each public module here is one, and defines `STUDY`."""
