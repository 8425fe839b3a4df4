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
from feedmill.core.settings import JobSettings, checked
from feedmill.core.spelling import in_command_spelling
from feedmill.core.workers import cancel_on_sigterm, show_bars
from feedmill.errors import Cancelled, FeedmillError, SettingsError, describe_exception
from feedmill.serving.settings import TOKEN_VARIABLE, ServerSettings
from feedmill.store.credentials import redact

_EXIT_FAILED = 1
#: What a shell reports for a command that Ctrl-C has ended.
_EXIT_STOPPED = 130

_ADDRESS = "NAME[/PARTITION][@VERSION]"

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


def _call_store(method: str, store: str | None, **arguments: Any) -> Any:
    """Call a method of the store. A version that it returns is shown as its reference."""
    result = getattr(feedmill.Store(store), method)(**arguments)
    return result.reference if isinstance(result, feedmill.Artifact) else result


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


def _serve(**values: Any) -> dict[str, list[str]]:
    from feedmill.serving.server import serve  # It loads numba, which the store's commands do without.

    settings = checked(values, ServerSettings, "serve")
    serve(settings)
    return {"served": settings.names}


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

    _add_reading(commands)
    _add_decisions(commands)
    _add_deleting(commands)
    _add_erasing(commands)

    report = _add_store_command(commands, "report", "Write a version's report, as one page of HTML.", _report)
    report.add_argument("name", metavar=_ADDRESS)
    report.add_argument("--output", type=Path, required=True, metavar="FILE", help="The file to write.")

    _add_lookup(commands)
    _add_serve(commands)
    return parser


def _add_job(commands: _Commands, job: Callable[..., Any], settings: type[JobSettings]) -> None:
    """Add a job's command, with an option for each of its settings."""
    parser = commands.add_parser(
        settings.function.replace("_", "-"),
        help=settings.__doc__,
        description=settings.__doc__,
        usage="%(prog)s source ... [options]",  # Else it would list every option, in no groups.
        argument_default=argparse.SUPPRESS,  # The defaults are the settings class's.
    )
    parser.set_defaults(run=partial(_run_job, job))
    fields = {field.name: field for field in msgspec.structs.fields(settings)}
    help_texts = {name: text.replace("%", "%%") for name, text in settings.help().items()}
    parser.add_argument("source", nargs="+" if fields["source"].required else "*", help=help_texts["source"])
    for title, names in settings.groups().items():
        group = parser.add_argument_group(title)
        for name in names:
            options = _argparse_options(msgspec.inspect.type_info(fields[name].type))
            group.add_argument("--" + name.replace("_", "-"), help=help_texts[name], **options)


def _argparse_options(setting_type: msgspec.inspect.Type) -> dict[str, Any]:
    """Return how argparse should read a setting. Numbers stay text, for the settings class to check."""
    match setting_type:
        case msgspec.inspect.Metadata(extra={"callback": True}):
            return {"metavar": "FILE.py:FUNCTION"}
        case msgspec.inspect.Metadata(type=inner) | msgspec.inspect.UnionType(types=[inner, *_]):
            return _argparse_options(inner)
        case msgspec.inspect.BoolType():
            return {"action": argparse.BooleanOptionalAction}
        case msgspec.inspect.LiteralType(values=values):
            return {"choices": values}
        case msgspec.inspect.ListType():
            return {"type": lambda text: text.split(","), "metavar": "A,B"}
        case msgspec.inspect.DictType():
            return {"type": _parse_json, "metavar": "JSON"}
    return {}


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"""expected JSON, such as '{{"name": "value"}}', but got {text}""") from None


def _add_store_command(
    commands: _Commands, name: str, summary: str, run: Callable[..., Any]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("--store", help="The store's folder, or its bucket's URL. Default: $FEEDMILL_STORE.")
    parser.set_defaults(run=run)
    return parser


def _add_method(commands: _Commands, method: str, summary: str) -> argparse.ArgumentParser:
    """Add the command for a method of the store. Its arguments must be named as the method's are."""
    return _add_store_command(commands, method, summary, partial(_call_store, method))


def _add_reading(commands: _Commands) -> None:
    ls = _add_method(commands, "ls", "List the store's names, or one name's versions.")
    ls.add_argument("name", nargs="?", metavar="NAME[/PARTITION]")
    ls.add_argument("--limit", type=int, help="Give only that many rows, the last ones.")
    ls.add_argument("--before", metavar="ROW", help="Give only the rows before this version or address.")

    summaries = {
        "show": "Print the reference of a name's current version.",
        "verify": "Compare every byte of a version with its manifest.",
        "lineage": "List what a version was made from, and all that was made from it.",
    }
    for method, summary in summaries.items():
        _add_method(commands, method, summary).add_argument("target", metavar=_ADDRESS)


def _add_decisions(commands: _Commands) -> None:
    summaries = {
        "rollback": "Return to the version that was current before, or to a chosen one, and hold the name.",
        "promote": "Make the chosen version current, or else the newest staged one, or else only end a hold.",
        "reject": "Record that the chosen version, or else the newest one that waits, must not be served.",
        "pin": "Keep the chosen version, or else the current one, from every prune and removal.",
        "unpin": "End the pin of the chosen version, or else of the only pinned one.",
    }
    parsers = {method: _add_method(commands, method, summary) for method, summary in summaries.items()}
    for parser in parsers.values():
        parser.add_argument("name", metavar=_ADDRESS)
    parsers["rollback"].add_argument(
        "--past-base", action="store_true", help="Go back past a table's current base and all of its deltas."
    )
    parsers["promote"].add_argument("--force", action="store_true", help="Promote a table that undoes later deltas.")
    parsers["promote"].add_argument(
        "--end-hold",
        action=argparse.BooleanOptionalAction,
        help="Whether a hold ends. Default: yes, unless a staged version is chosen.",
    )
    parsers["reject"].add_argument("--reason", help="Why. The log keeps it, and ls shows it.")


def _add_deleting(commands: _Commands) -> None:
    remove = _add_method(commands, "remove", "Remove a version, a partition or a whole name, unless it is in use.")
    remove.add_argument("target", metavar=_ADDRESS)
    remove.add_argument("--dry-run", action="store_true", help="Only say what would go.")

    parser = _add_method(commands, "prune", "Remove old versions and abandoned attempts, of one name or of all.")
    parser.add_argument("name", nargs="?", metavar="NAME[/PARTITION]")
    parser.argument_default = argparse.SUPPRESS  # The defaults are Store.prune's.
    parser.add_argument("--keep", type=int, help="How many of the versions that were last current stay. Default: 3.")
    parser.add_argument(
        "--days", type=float, help="All that was written or current in these last days stays. Default: 7."
    )
    parser.add_argument(
        "--partitions-older-than", type=float, metavar="DAYS", help="Also remove idle partitions whole."
    )
    parser.add_argument("--dry-run", action="store_true", help="Only say what would go.")


def _add_erasing(commands: _Commands) -> None:
    forget = _add_method(commands, "forget", "Take values out of a vocabulary. All others keep their numbers.")
    forget.add_argument("vocabulary", metavar="VOCABULARY")
    forget.add_argument("values", nargs="+", metavar="VALUE")
    erase = _add_method(commands, "erase", "Remove what names held before a time, and all that was made from it.")
    erase.add_argument("names", nargs="+", metavar="NAME")
    erase.add_argument(
        "--before", required=True, metavar="TIME", help="When the sources were clean, such as 2027-01-31T14:30:00Z."
    )
    for parser in (forget, erase):
        parser.add_argument("--dry-run", action="store_true", help="Only say what would go, and what would remain.")


def _add_lookup(commands: _Commands) -> None:
    summary = "Print the vectors of keys in a served table, and null for a missing one."
    parser = _add_store_command(commands, "lookup", summary, _look_up)
    parser.add_argument("name")
    parser.add_argument("keys", nargs="+", metavar="key")
    parser.add_argument("--slot", type=int, default=0)


def _add_serve(commands: _Commands) -> None:
    parser = _add_store_command(commands, "serve", "Look keys up and encode rows over HTTP, until SIGTERM.", _serve)
    parser.add_argument("names", nargs="+", metavar=_ADDRESS)
    parser.argument_default = argparse.SUPPRESS  # The defaults are the settings class's.
    parser.add_argument("--host", help=f"Default: 127.0.0.1. One that is not loopback needs ${TOKEN_VARIABLE}.")
    parser.add_argument("--port", type=int, help="Default: 8000.")
    parser.add_argument("--workers", type=int, help="Processes, which share one copy of each table. Default: 1.")
    parser.add_argument(
        "--refresh-every", type=float, metavar="SECONDS", help="How often to look for a new version. Default: 5."
    )
