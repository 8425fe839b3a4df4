"""The ``feedmill`` command. A result is JSON on standard output, and everything else goes to standard error.

Each command's parser names a function as ``run``, which gets the other arguments by keyword and returns the result.
"""

import argparse
import gc
import inspect
import json
import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import msgspec.inspect

import feedmill
from feedmill.core.machine import collecting_seldom
from feedmill.core.settings import JobSettings
from feedmill.core.spelling import in_command_spelling
from feedmill.core.workers import cancel_on_sigterm, show_bars
from feedmill.errors import Cancelled, FeedmillError, SettingsError, describe_exception
from feedmill.store.credentials import redact

_EXIT_FAILED = 1
#: What a shell reports for a command that Ctrl-C has ended.
_EXIT_STOPPED = 130

_ADDRESS = "NAME[/PARTITION][@VERSION]"

#: The methods of Store that take an address and return a version.
_VERSION_COMMANDS = {
    "show": "Print the reference of a name's current version.",
    "verify": "Compare every byte of a version with its manifest.",
    "rollback": "Return to the version that was current before, or to a chosen one, and hold the name.",
    "promote": "End a hold, and make the chosen version current, or else the newest one that waits.",
}

_Commands: TypeAlias = "argparse._SubParsersAction[_RedactingParser]"


def console() -> int:
    """Run the command as a process of its own, and return its exit code."""
    with collecting_seldom():
        code = main()
        gc.freeze()  # Or Python would look through every object as it ends.
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default this process's, and return its exit code."""
    values = vars(_make_parser().parse_args(arguments))
    run = values.pop("run")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("feedmill").setLevel(logging.INFO)
    if sys.stderr.isatty():
        show_bars()
    try:
        with cancel_on_sigterm():
            result = run(**values)
    except Exception as error:
        print(f"feedmill: {redact(_message_of(error), values)}", file=sys.stderr)
        return _EXIT_FAILED
    except (KeyboardInterrupt, Cancelled):
        print("feedmill: stopped.", file=sys.stderr)
        return _EXIT_STOPPED
    print(json.dumps(result))
    return 0


def _message_of(error: Exception) -> str:
    if isinstance(error, FeedmillError | OSError | MemoryError):
        return in_command_spelling(str(error)) or "out of memory"
    return f"unexpected {describe_exception(error)}"


# What the commands do


def _run_job(job: Callable[..., Any], /, **values: Any) -> dict[str, Any]:
    return job(**values).reference


def _ls(store: str | None, name: str | None) -> list[dict[str, Any]]:
    return feedmill.Store(store).ls(name)


def _run_on_version(method: str, store: str | None, name: str) -> dict[str, Any]:
    artifact = getattr(feedmill.Store(store), method)(name)
    return artifact.reference


def _prune(store: str | None, **options: Any) -> dict[str, Any]:
    return feedmill.Store(store).prune(**options)


def _report(store: str | None, name: str, output: Path) -> dict[str, Any]:
    from feedmill.report.page import artifact_page  # No other command needs its libraries.

    opened_store = feedmill.Store(store)
    artifact = opened_store.show(name)
    output.write_bytes(artifact_page(opened_store, artifact))
    return artifact.reference


def _look_up(store: str | None, name: str, keys: list[str], slot: int) -> dict[str, list[float] | None]:
    table = feedmill.ParamDict(store, name)
    try:
        typed_keys = [int(key) for key in keys] if table.key_kind == "feasign" else keys
        vectors, found = table.get(typed_keys, slot)
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{name} has {table.key_kind} keys: {error}") from None
    result = {}
    for key, vector, is_found in zip(keys, vectors, found, strict=True):
        # By way of its text, a float32 prints as 0.1 and not as 0.10000000149011612.
        result[key] = [float(str(value)) for value in vector] if is_found else None
    return result


# Their arguments


class _RedactingParser(argparse.ArgumentParser):
    """A parser that leaves a URL's secret out when it quotes a wrong argument."""

    _arguments: Sequence[str] = ()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = sys.argv[1:] if args is None else list(args)
        return super().parse_known_args(self._arguments, namespace)

    def error(self, message: str) -> NoReturn:
        super().error(redact(message, self._arguments))


def _make_parser() -> argparse.ArgumentParser:
    parser = _RedactingParser(prog="feedmill", description="Prepare data for trainers and model servers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for export in vars(feedmill).values():
        if inspect.isfunction(export) and hasattr(export, "settings"):
            _add_job(commands, export, export.settings)

    ls = _add_store_command(commands, "ls", "List the store's names, or one name's versions.", _ls)
    ls.add_argument("name", nargs="?")

    for method, summary in _VERSION_COMMANDS.items():
        command = _add_store_command(commands, method, summary, partial(_run_on_version, method))
        command.add_argument("name", metavar=_ADDRESS)

    report = _add_store_command(commands, "report", "Write a version's report, as one page of HTML.", _report)
    report.add_argument("name", metavar=_ADDRESS)
    report.add_argument("--output", type=Path, required=True, metavar="FILE", help="The file to write.")

    _add_prune(commands)
    _add_lookup(commands)
    return parser


def _add_job(commands: _Commands, job: Callable[..., Any], settings: type[JobSettings]) -> None:
    """Add a job's command, with an option for each of its settings."""
    parser = commands.add_parser(
        settings.function.replace("_", "-"),
        help=settings.__doc__,
        description=settings.__doc__,
        argument_default=argparse.SUPPRESS,  # The defaults are the settings class's.
    )
    parser.set_defaults(run=partial(_run_job, job))
    shared_options = parser.add_argument_group("options of every job")
    help_texts = settings.help()
    for field in msgspec.structs.fields(settings):
        help_text = help_texts[field.name].replace("%", "%%")
        if field.name == "source":
            parser.add_argument("source", nargs="+" if field.required else "*", help=help_text)
            continue
        group = shared_options if field.name in JobSettings.__struct_fields__ else parser
        option = "--" + field.name.replace("_", "-")
        group.add_argument(option, help=help_text, **_argparse_options(msgspec.inspect.type_info(field.type)))


def _argparse_options(setting_type: msgspec.inspect.Type) -> dict[str, Any]:
    """Return how argparse should read a setting. Numbers stay text, for the settings class to check."""
    match setting_type:
        case msgspec.inspect.Metadata(type=inner) | msgspec.inspect.UnionType(types=[inner, *_]):
            return _argparse_options(inner)
        case msgspec.inspect.BoolType():
            return {"action": argparse.BooleanOptionalAction}
        case msgspec.inspect.LiteralType(values=values):
            return {"choices": values}
        case msgspec.inspect.ListType():
            return {"type": lambda text: text.split(","), "metavar": "A,B"}
        case msgspec.inspect.DictType():
            return {"type": json.loads, "metavar": "JSON"}
    return {}


def _add_store_command(
    commands: _Commands, name: str, summary: str, run: Callable[..., Any]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("--store", help="The store's folder or s3:// URL. Default: $FEEDMILL_STORE.")
    parser.set_defaults(run=run)
    return parser


def _add_prune(commands: _Commands) -> None:
    summary = "Remove old versions and abandoned attempts, of one name or of all."
    parser = _add_store_command(commands, "prune", summary, _prune)
    parser.add_argument("name", nargs="?", metavar="NAME[/PARTITION]")
    parser.argument_default = argparse.SUPPRESS  # The defaults are Store.prune's.
    parser.add_argument("--keep", type=int, help="How many of the versions that were last current stay. Default: 3.")
    parser.add_argument(
        "--days", type=float, help="All that was written or reused in these last days stays. Default: 7."
    )
    parser.add_argument(
        "--partitions-older-than", type=float, metavar="DAYS", help="Also remove idle partitions whole."
    )
    parser.add_argument("--dry-run", action="store_true", help="Only say what would go.")


def _add_lookup(commands: _Commands) -> None:
    summary = "Print the vectors of keys in a served table, and null for a missing one."
    parser = _add_store_command(commands, "lookup", summary, _look_up)
    parser.add_argument("name")
    parser.add_argument("keys", nargs="+", metavar="key")
    parser.add_argument("--slot", type=int, default=0)
