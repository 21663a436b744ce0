"""Arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from fedtally.client import Client
    from fedtally.data import ReadOptions

Profile = Annotated[
    Path, typer.Option(envvar="FEDTALLY_PROFILE", help="The file that names your peer, channel and identity.")
]
StoreAddress = Annotated[
    str | None, typer.Option(metavar="URL", help="For a task with store = true: s3://BUCKET or http[s]://HOST/BUCKET.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
TaskPath = Annotated[Path, typer.Argument(metavar="TASK.TOML", help="The task file.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of an Excel file.")]
Decimal = Annotated[str | None, typer.Option(help='The decimal mark, "." or ",", where the file leaves it open.')]
DayFirst = Annotated[bool | None, typer.Option("--day-first/--month-first", help="How to read a date like 01/02/2024.")]


def connected(profile: Path) -> "Client":
    from fedtally.client import connect

    return connect(profile)


def read_options(sheet: str | None, decimal: str | None, day_first: bool | None) -> "ReadOptions":
    from fedtally.data import ReadOptions

    if decimal not in (None, ".", ","):
        raise typer.BadParameter('it is "." or ","', param_hint="--decimal")
    return ReadOptions(
        sheet=sheet, decimal=None if decimal is None else "." if decimal == "." else ",", day_first=day_first
    )
