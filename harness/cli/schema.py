import json

import click


@click.command()
def command() -> None:
    """Print the JSON Schema of a case file, for editors."""
    from harness.case.json_schema import case_schema

    click.echo(json.dumps(case_schema(), indent=1))
