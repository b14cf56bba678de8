"""`bshmm sweep`, `bshmm plot` and `bshmm figure1`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import xarray as xr

# More devices than this would each get too small a share of a sweep's memory to be quick.
MOST_CPU_DEVICES = 8

# Floats, so that 1e5 is accepted; the study checks that they are whole.
Length = Annotated[float | None, typer.Option(metavar="N", help="Sites in each chain.")]
Realizations = Annotated[float | None, typer.Option(metavar="R", help="Chains at each point.")]
Seed = Annotated[int | None, typer.Option(metavar="S", help="Seed of the random numbers.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file that may hold someone's work.")
]


def sweep(
    study: Annotated[str, typer.Argument(help="A study file (TOML), or a built-in study's name.")],
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The result, and its checkpoint.")],
    length: Length = None,
    realizations: Realizations = None,
    seed: Seed = None,
    chunk: Annotated[
        int | None, typer.Option(metavar="C", help="Chains in one step, if memory is short.")
    ] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share the work among the tasks of a Slurm job.")
    ] = False,
) -> None:
    """Run a study over its grid of parameters.

    The same command resumes an interrupted run, and more realizations extend a finished one.
    """
    if not distributed:
        _use_every_core()
    import jax

    from bshmm_jax import sweeps

    if distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ValueError(
                f"--distributed found no cluster; start it with srun ({error})"
            ) from None
    sweeps.run_study(
        study,
        out=out,
        settings=_given(length=length),
        seed=seed,
        chunk=chunk,
        **_given(realizations=realizations),
    )
    if jax.process_index() == 0:
        print(f"wrote {out}")


def plot(
    result: Annotated[Path, typer.Argument(help="The netCDF file of a sweep, finished or not.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png", help="A .png, .pdf or .svg; by default beside the result."
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Draw the result of a sweep."""
    from bshmm_jax import sweeps

    dataset = sweeps.read_result(result)
    out = out or result.with_suffix(".png")
    if out.exists() and out.samefile(result):
        raise ValueError(f"the picture would overwrite {result}; name another with --out")
    _check_picture(out, force)
    if not dataset.attrs["complete"]:
        print(f"bshmm: {result} is unfinished; drawing what it holds so far", file=sys.stderr)
    _draw(dataset, out)
    print(f"wrote {out}")


def figure1(
    J: Annotated[
        float | None, typer.Option("--J", metavar="1.5", help="The coupling, ln((1 - q) / q) / 2.")
    ] = None,
    eps: Annotated[
        str | None, typer.Option(metavar="0.02,0.1", help="Noise levels, separated by commas.")
    ] = None,
    length: Length = None,
    realizations: Realizations = None,
    seed: Seed = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for figure1.png and figure1.nc.")
    ] = Path("results"),
    force: Force = False,
) -> None:
    """Reproduce Figure 1 of Allahverdyan & Galstyan.

    The default is the paper's scale: J = 1.5, and 1000 chains of 100000 sites at each noise level.
    The same command resumes an interrupted run.
    """
    try:
        grid = {} if eps is None else {"eps": [float(x) for x in eps.replace(",", " ").split()]}
    except ValueError:
        raise ValueError(f"--eps must be numbers separated by commas, not {eps!r}") from None
    picture, numbers = out / "figure1.png", out / "figure1.nc"
    _use_every_core()
    _check_picture(picture, force)  # now, not after the work
    from bshmm_jax import sweeps

    dataset = sweeps.run_study(
        "figure1",
        out=numbers,
        grid=grid,
        settings=_given(J=J, length=length),
        seed=seed,
        **_given(realizations=realizations),
    )
    _draw(dataset, picture)
    print(_figure1_table(dataset))
    print(f"wrote {picture} and {numbers}")


def _given(**options: float | None) -> dict[str, Any]:
    """The options that were typed, with 1000.0 as 1000 so that a message quotes what was typed."""
    typed = {name: value for name, value in options.items() if value is not None}
    return {name: int(value) if value.is_integer() else value for name, value in typed.items()}


def _use_every_core() -> None:
    """Make each core a JAX device, unless the user has chosen: XLA runs a scan on one core."""
    if "jax" in sys.modules or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores or 1, MOST_CPU_DEVICES)))


def _check_picture(out: Path, force: bool) -> None:
    from bshmm_jax.cli.outputs import check_picture
    from bshmm_jax.files.outputs import check_target

    if os.path.exists(out):
        check_target(out, inputs=())
    check_picture("--out", out, force)


def _draw(dataset: "xr.Dataset", out: Path) -> None:
    import matplotlib.pyplot as plt

    from bshmm_jax import plots
    from bshmm_jax.cli.outputs import write_picture

    plt.switch_backend("agg")
    figure = plots.sweep_result(dataset)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_picture(figure, out)
    plt.close(figure)


def _figure1_table(dataset: "xr.Dataset") -> str:
    columns = {
        "eps": (dataset["eps"], "g"),
        "in 3-domains": (dataset["domain_fraction"].sel(size=3), ".4%"),
        **{f"gain {spin}": (dataset["gain"].sel(spin=spin), ".3f") for spin in ("up", "down")},
        **{
            f"error {name}": (dataset["error"].sel(strategy=name), ".3%")
            for name in dataset["strategy"].values
        },
    }
    cells = [
        [title, *(format(value, style) for value in column.values)]
        for title, (column, style) in columns.items()
    ]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row) for row in zip(*aligned, strict=True))
