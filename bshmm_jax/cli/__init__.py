"""The `bshmm` command: parse, call, print.

Command modules import JAX, pandas and matplotlib inside the command, so that `--help` is quick.
They print results on stdout and progress on stderr, and raise `ValueError` on bad input.
"""

import contextlib
import gc
import os
import re
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

from bshmm_jax._version import VERSION
from bshmm_jax.cli import data, fit, info, page, sweeps

# After Ctrl-C, a command has this long to save its work and leave by itself.
_SECONDS_OF_GRACE = 1.5

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Commands, in the order of the help page.
app.command()(fit.fit)
app.command()(data.decode)
app.command()(data.suggest)
app.command()(data.label)
app.command()(data.evaluate)
app.command()(sweeps.figure1)
app.command()(sweeps.sweep)
app.command()(sweeps.plot)
app.command()(page.demo)
app.command()(info.info)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bshmm {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Active label selection for hidden Markov models."""
    _keep_compiled_programs()


def _keep_compiled_programs() -> None:
    """Point JAX's persistent cache at the user's cache folder, before JAX is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "jax" in sys.modules:
        return
    with contextlib.suppress(OSError):  # a read-only home only costs compilation time
        folder = platformdirs.user_cache_dir("bshmm", appauthor=False, ensure_exists=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _heal_the_cache() -> None:
    """JAX warns of a damaged entry in its cache at every run, and never replaces it."""
    show = warnings.showwarning

    def heal_or_show(message: Any, *details: Any, **more: Any) -> None:
        name = re.match(
            r"Error reading persistent compilation cache entry for '(\w+)'", str(message)
        )
        if not name or not (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")):
            return show(message, *details, **more)
        for entry in Path(folder).glob(f"{name[1]}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.showwarning = heal_or_show


def _obey_ctrl_c() -> None:
    """Python handles a signal only between its steps, and a call into XLA can take minutes."""
    listener, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.set_wakeup_fd(alarm.detach())

    def watch() -> None:
        while listener.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_SECONDS_OF_GRACE)
        os._exit(130)

    threading.Thread(target=watch, daemon=True).start()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `bshmm` on `arguments` (by default the process's own) and return its exit status."""
    if arguments is None:  # the process is this command's own
        _obey_ctrl_c()
        _heal_the_cache()
        gc.set_threshold(50_000)  # imports and tracing make many objects, and little garbage
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = typer.main.get_command(app)
    try:
        with command.make_context("bshmm", words) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as stop:
        return stop.exit_code
    except BrokenPipeError:
        # The reader has all it wants. Python flushes stdout again at exit, so give it a sink.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (KeyboardInterrupt, typer.Abort) as stop:
        return _fail(" ".join(["interrupted.", *getattr(stop, "__notes__", ())]), 130)
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} (see --help)", error.exit_code)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        return _fail(cause or str(error), 1)
    except MemoryError as error:
        return _fail(f"out of memory. {error}", 1)
    except ValueError as error:
        return _fail(str(error), 1)
    return 0


def _fail(message: str, status: int) -> int:
    # A message may quote a file, whose control characters must not drive the terminal.
    print("bshmm:", "".join(c if c.isprintable() else " " for c in message), file=sys.stderr)
    return status
