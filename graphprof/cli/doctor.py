import click

from graphprof.api.doctor import doctor
from graphprof.views.doctor import render


@click.command("doctor")
def command() -> None:
    """Show the GPU, driver and torch, and how each installed framework's graphs will be turned off."""
    click.echo(render(doctor()))
