"""The `mdagent` command: its arguments, and its exit codes. Nothing heavy is loaded before they are read."""

import argparse
import errno
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

import mdagent

_MODES = ("build", "fast", "plan", "ask")
_EFFORTS = ("off", "low", "medium", "high", "xhigh")


def main() -> None:
    _open_streams()
    arguments = parser().parse_args(namespace=_defaults())
    if arguments.command == "acp":
        arguments.protocol = _take_stdio()
    code = 130
    try:
        code = _dispatch(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        code = 1
    except OSError as error:
        code = 1
        with suppress(OSError):
            print(f"mdagent: {_explain(error)}", file=sys.stderr)
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(code)  # all is closed; a thread that is still importing, or a host's stuck tool, must not hold us


def parser() -> argparse.ArgumentParser:
    # With no defaults of their own, flags count before the command's name as well as after it.
    config = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    config.add_argument("--config", metavar="FILE", help="instead of ~/.agentproto/mdagent/config.yaml")
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS, parents=[config])
    common.add_argument("--model", type=_name, help="provider/model")
    common.add_argument("--agent", type=_name, help="an AGENT.md, or a name under .agents/")
    common.add_argument("--mode", choices=_MODES, help="what it may do unasked; default: build")
    common.add_argument("--effort", choices=_EFFORTS, help="how long the model reasons")
    common.add_argument(
        "--allow", action="append", metavar="RULE", help="agree in advance: network, 'command:npm test'"
    )
    place = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    place.add_argument("--cwd", metavar="DIR", help="the workspace")
    earlier = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS, parents=[common, place])
    which = earlier.add_mutually_exclusive_group()
    which.add_argument("--resume", metavar="ID", help="go on with that session")
    which.add_argument(
        "--continue", dest="latest", action="store_true", help="go on with this workspace's last session"
    )

    about = "Run an AGENT.md as a live agent. With no command, chat in the terminal."
    top = argparse.ArgumentParser(prog="mdagent", description=about, parents=[earlier])
    top.add_argument("--version", action="version", version=f"mdagent {mdagent.__version__}")
    add = top.add_subparsers(dest="command", metavar="COMMAND").add_parser

    run = add("run", parents=[earlier], help="take one turn and print the answer")
    run.add_argument("prompt", nargs="*", help="what is piped in is added to it; - waits for stdin")
    run.add_argument("--json", action="store_true", help="print stream events, one a line")
    add("acp", parents=[common], help="talk to an editor on stdio")
    check = add("check", parents=[common, place], help="show what an agent resolves to")
    check.add_argument("path", nargs="?", type=_name, help="an AGENT.md, or a name under .agents/")
    check.add_argument("--json", action="store_true", help="print it as JSON")
    check.add_argument("--strict", action="store_true", help="fail if anything will not work")
    init = add("init", parents=[config, place], help="write a new agent under .agents/")
    init.add_argument("name")
    init.add_argument("--model", type=_name, default=argparse.SUPPRESS, help="provider/model")
    add("doctor", parents=[common, place], help="show the keys, sandbox and store in force")

    sessions = add("sessions", parents=[config, place], help="list, show, export, import and delete sessions")
    action = sessions.add_subparsers(dest="action", metavar="ACTION").add_parser
    listing = action("list", parents=[config, place], help="newest first (the default)")
    listing.add_argument("--limit", type=int, default=argparse.SUPPRESS, metavar="N", help="default: 50")
    action("show", parents=[config], help="read one").add_argument("id")
    export = action("export", parents=[config], help="print one as Markdown, or whole as JSON")
    export.add_argument("id")
    export.add_argument("--format", choices=("markdown", "json"), default="markdown")
    action("import", parents=[config], help="store a JSON export").add_argument("file", help="or - for stdin")
    action("delete", parents=[config], help="remove some for good").add_argument("ids", nargs="+", metavar="id")
    prune = action("prune", parents=[config, place], help="remove all that have not been used for a time")
    prune.add_argument("--days", type=int, required=True, metavar="N")

    serve = add("serve", parents=[common], help="serve ACP over WebSocket")
    serve.add_argument("--root", required=True, metavar="DIR", help="every workspace must lie under it")
    serve.add_argument("--port", type=int, default=8765, help="default: %(default)s")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--max-connections", type=int, default=512, metavar="N", help="default: %(default)s")
    serve.add_argument("--max-turns", type=int, default=256, metavar="N", help="running at once; default: %(default)s")
    serve.add_argument("--grace", type=float, default=25, metavar="SECONDS", help="for running turns after SIGTERM")
    return top


def _name(text: str) -> str:
    if not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!a} has a control character, or bytes that are not UTF-8")
    return text


def _defaults() -> argparse.Namespace:
    names = ("config", "model", "agent", "mode", "effort", "allow", "cwd", "resume", "latest")
    return argparse.Namespace(**dict.fromkeys(names), limit=50)


def _open_streams() -> None:
    """A closed one reads and writes nothing, and what the terminal's encoding lacks is replaced."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="replace")


def _explain(error: OSError) -> str:
    fixes = {errno.EACCES: " Check its permissions, and its folders'.", errno.ENOSPC: " Free some, and try again."}
    place = f"{error.filename!r}: " if error.filename else ""
    return f"{place}{error.strerror or error}.{fixes.get(error.errno or 0, '')}"


def _take_stdio() -> tuple[object, object]:
    """Keep stdin and stdout for the protocol alone. Whatever else prints now goes to stderr."""
    taken = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return taken


def _dispatch(arguments: argparse.Namespace) -> int:
    try:
        os.getcwd()
    except FileNotFoundError:
        if arguments.command not in ("acp", "sessions") and not os.path.isabs(arguments.cwd or ""):
            print("mdagent: The current folder has been deleted. Change to another.", file=sys.stderr)
            return 2
        os.chdir("/")
    gc.disable()  # start-up makes little garbage, and much to walk through
    from mdagent.entrypoints.cli import startup

    env = startup.tune()
    command = import_module(f"mdagent.entrypoints.cli.{arguments.command or 'chat'}")
    return startup.run(command.main, arguments, env)
