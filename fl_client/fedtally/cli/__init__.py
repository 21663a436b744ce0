"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import errno
import io
import os
import signal
import sys
from typing import Annotated, cast

import typer

from fedtally.cli import account, checking, daily, local, network, task

app = typer.Typer(
    help="Train one model among organisations that do not trust each other.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (local, checking, daily):
    app.add_typer(commands.app)
app.add_typer(task.app, name="task")
app.add_typer(account.app, name="account")
app.add_typer(network.app, name="network")


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("fedtally"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    # gRPC would repeat, in its own words, failures that the gateway already explains.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Stopping as on Ctrl-C lets a simulation take its network down and close its ledger.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Members' names may be in any script, and a terminal that cannot show one must not lose the results.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        sys.exit(report(error))


def report(error: Exception) -> int:
    """Print an error that the user can act on, and return the exit status. Any other is a fault in fedtally."""
    from fedtally.cli.output import printable
    from fedtally.errors import AuditFailed, InputError, TaskError
    from fedtally_gateway.errors import LedgerError
    from fedtally_gateway.ledger_file import LedgerFileError
    from fedtally_network.errors import NetworkError
    from fedtally_protocol.stub import Refusal

    ours = AuditFailed | InputError | TaskError | LedgerError | LedgerFileError | NetworkError | Refusal
    if not isinstance(error, ours | OSError):
        raise error
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    causes = [each.errno for each in (error, error.__cause__) if isinstance(each, OSError)]
    if {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}.intersection(causes):
        message += ". Make room, and run the command again."
    print(printable(message), file=sys.stderr)
    return 1 if isinstance(error, AuditFailed) else 2
