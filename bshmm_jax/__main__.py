"""`python -m bshmm_jax` is the `bshmm` command."""

import sys

from bshmm_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
