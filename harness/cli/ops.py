import click


@click.command()
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Print the op reference, or one entry of it.

    It gives the maths, arguments and known variants of each op, optimizer, schedule and clip.
    """
    from harness.ops import reference

    click.echo(reference.page() if name is None else reference.entries(name), nl=False)
