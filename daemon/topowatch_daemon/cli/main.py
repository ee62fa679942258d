"""The command line."""

import os
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import commands


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{commands.__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="topowatch", message="topowatch %(version)s")
def main() -> None:
    """Find a network's links from a live MQTT feed, and notice when they change."""
    # The matrix products are small. On a busy machine, BLAS threads that wait for each other make them
    # several times slower. This must come before numpy is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
