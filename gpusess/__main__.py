"""`python -m gpusess` is the `gpusess` command."""

from gpusess.cli import main

main(prog_name="gpusess")
