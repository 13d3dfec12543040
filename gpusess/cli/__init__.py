"""The `gpusess` command."""

from __future__ import annotations

import logging
from typing import Any

import click

from gpusess.cli import bench, devices, freeze, inspect, plan, run, verify
from gpusess.cli.terminal import WarningHandler, printable
from gpusess.errors import OpError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """These are the library's ways of refusing a file or an input."""
        logger, handler = logging.getLogger("gpusess"), WarningHandler()
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except (OpError, ValueError, TypeError, OSError, MemoryError) as error:
            if ctx.params["traceback"] or isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(printable(str(error) or type(error).__name__)) from None
        finally:
            logger.removeHandler(handler)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpusess")
@click.option("--traceback", is_flag=True, help="Show where in gpusess an error came from.")
def main(traceback: bool) -> None:
    """Run TensorFlow models on CPU and GPU, without TensorFlow.

    MODEL is a .pb or .pbtxt graph, a .meta file, a checkpoint or a SavedModel's folder. Start with
    `gpusess inspect MODEL`.

    The exit status is 0 for success, 1 for an error, 2 for a wrong command line, and 3 if `inspect`
    finds that the model will not run or `verify` finds a difference.
    """


for _module in (inspect, run, devices, plan, bench, verify, freeze):
    main.add_command(_module.command)
