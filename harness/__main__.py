"""`parity` and `python -m harness` start here."""

from harness.support.ending import stoppable


def main() -> None:
    # Ctrl-C may come while the commands are still being imported.
    with stoppable():
        from . import cli

        cli.main(prog_name="parity")


if __name__ == "__main__":
    main()
