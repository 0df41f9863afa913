"""The `essessey-rx` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from .._formats.table import BODY_WRITERS, DIALECTS, PROVIDERS
from .._util.errors import EssesseyError
from .commands import demo, show
from .convert import Options, convert
from .terminal import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="essessey-rx", description="Stream a model's answer as content blocks.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run a scripted turn, with no key or network")
    convert_parser = commands.add_parser(
        "convert", help="turn a provider's response, or a request, into another format"
    )
    show_parser = commands.add_parser("show", help="print a stream as a turn, or the rule that it breaks")
    for command in (convert_parser, show_parser):
        command.add_argument("file", nargs="?", default="-", help="SSE or JSON (default: standard input)")
    convert_parser.add_argument(
        "--from", dest="format", choices=PROVIDERS, help="default: recognised from the first items"
    )
    convert_parser.add_argument(
        "--to", dest="dialect", choices=DIALECTS | BODY_WRITERS, default="essessey", help="default: essessey"
    )
    convert_parser.add_argument("--think-tags", action="store_true", help="move inline <think> text to thinking blocks")
    convert_parser.add_argument(
        "--rich", action="store_true", help="also send citations, files, provider-run tools and usage"
    )
    convert_parser.add_argument("--whole", action="store_true", help="give a response as one whole reply, not as SSE")
    convert_parser.add_argument("--strict", action="store_true", help="give a request only what every server takes")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        if args.command == "demo":
            demo()
            return 0
        with sys.stdin.buffer if args.file == "-" else open(args.file, "rb") as file:
            if args.command == "convert":
                convert(file, Options(args.format, args.dialect, args.think_tags, args.rich, args.whole, args.strict))
            else:
                show(file)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (EssesseyError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"Cannot read {error.filename}: {error.strerror}. Give the path of a recorded stream."
        print("essessey-rx:", printable(" ".join(message.split())), file=sys.stderr)
        return 1
    return 0
