"""Reads the manual's pages, and follows their commands in bash as a reader would.

| On a page | Here |
|---|---|
| a block of `sh` | runs, and must succeed. Any question is answered with `y` |
| a block of `text` after it, under the same heading | must be in what it printed. `...` is a gap |
| `<!-- varies -->` on the line before that text | its numbers may differ |
| a block with `title="NAME"` | is saved as that file |

The pages of a path run in order in one shell. Each starts in an empty folder of its own, but for a
copy of `examples`, as in a clone. `~` is a folder that they share.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r'^( *)```(\w*)(?: title="(.*?)")?\n(.*?)^\1```', re.DOTALL | re.MULTILINE)
#: All that cannot run in a test. Their calls are noted, for the caller to check.
STOOD_IN = ("make", "pip", "ray", "systemctl")
#: Likewise the scripts that measure figures, which take minutes.
DEVELOPERS = """python() { case $1 in
    benchmarks/* | tests/*) echo python "$@" >> ~/calls ;;
    *) command python "$@" ;;
esac; }"""


class Block(NamedTuple):
    line: int
    language: str
    title: str | None
    text: str
    #: The prose since the last block.
    before: str


def blocks(page):
    text, found, end = page.read_text(encoding="utf-8"), [], 0
    for x in FENCE.finditer(text):
        code = re.sub(f"(?m)^{x[1]}", "", x[4])
        found.append(
            Block(text.count("\n", 0, x.start(4)), x[2], x[3], code, text[end : x.start()])
        )
        end = x.end()
    return found


def steps(page):
    """Each command or file of a page, with the block that shows its output."""
    found = blocks(page)
    for block, then in zip(found, [*found[1:], None], strict=False):
        if block.title:
            yield block, f"cat > {shlex.quote(block.title)} <<'END'\n{block.text}END\n", None
        elif block.language == "sh":
            shows = then and then.language == "text" and not then.title
            yield block, block.text, then if shows and "\n#" not in then.before else None


def lacking(shown, printed):
    """The first line of a block that was not printed, in its turn. Spaces do not count."""

    def plain(text):
        if "<!-- varies -->" in shown.before:
            text = re.sub(r"-?\w*\d[\w,.:+-]*", "0", text)
        return " ".join(text.split())

    rest = plain(printed)
    for line in shown.text.splitlines():
        for piece in filter(None, map(plain, line.split("..."))):
            _, found, rest = rest.partition(piece)
            if not found:
                return line
    return None


def with_free_ports(script):
    with contextlib.ExitStack() as stack:
        for address in set(re.findall(r"127\.0\.0\.1:\d+", script)):
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            script = re.sub(rf"{address}\b", f"127.0.0.1:{port}", script)
    return script


def follow(pages, home, path):
    """Run the pages, and check what they show. Return the calls of commands that were stood in."""
    script = [f'{name}() {{ echo {name} "$@" >> ~/calls; }}' for name in STOOD_IN]
    script += [DEVELOPERS, "touch ~/calls"]
    checks = []
    for page in pages:
        start = home / page.stem
        shutil.copytree(ROOT / "examples", start / "examples")
        (start / ".venv" / "bin").mkdir(parents=True)
        (start / ".venv" / "bin" / "activate").touch()
        script.append(f"cd {shlex.quote(str(start))}")
        for block, code, shown in steps(page):
            log = home / f"{page.name}:{block.line}"
            script.append(f"{{\n{code}}} > {shlex.quote(str(log))} 2>&1")
            checks.append((log, shown))
    environment = {name: x for name, x in os.environ.items() if not name.startswith("TRISKEL_")}
    with (
        subprocess.Popen(["yes"], stdout=subprocess.PIPE) as yes,
        subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", with_free_ports("\n".join(script))],
            env=environment | {"HOME": str(home), "PATH": path, "COLUMNS": "200"},
            stdin=yes.stdout,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait(600)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    faults = []
    ran = [(log, shown) for log, shown in checks if log.exists()]
    for log, shown in ran:
        printed = log.read_text(encoding="utf-8")
        if shell.returncode and log == ran[-1][0]:
            faults.append(f"{log.name} failed:\n{printed}")
        elif shown and (line := lacking(shown, printed)):
            faults.append(f"{log.name} did not print:\n{line}\nIt printed:\n{printed}")
    assert not faults and not shell.returncode, "\n".join(faults)
    return (home / "calls").read_text().splitlines()
