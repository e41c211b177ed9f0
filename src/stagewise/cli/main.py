"""How the command starts and ends. Nothing heavy is imported until its arguments are parsed."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from stagewise.cli.options import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_module(f"stagewise.cli.{options.command}").run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # As `head` causes. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"not enough memory. {error}")
    except (ValueError, ImportError) as error:
        return _fail(str(error))
    return 0


def run() -> int:
    """As a process. Collecting garbage would take much of the time to read a file, and to exit."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def _fail(message: str, status: int = 1) -> int:
    print("stagewise:", *message.split(), file=sys.stderr)
    return status
