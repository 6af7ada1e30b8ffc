"""What is public is kept working for ever, so it changes only on purpose."""

import ast
import difflib
import re
from pathlib import Path

import reference
import surface

import triskel as tk

ROOT = Path(__file__).parents[1]


def test_names_signatures_and_flags_are_as_pinned():
    pinned = surface.PINNED.read_text(encoding="utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(pinned, surface.listing(), n=0, lineterm=""))
    assert not changes, (
        f"{changes}\nA '-' line is a promise to users: keep it working. To promise the '+' lines, "
        "run `python tools/surface.py` and commit tests/surface.txt."
    )


def test_type_checkers_see_the_names_that_programs_do():
    tree = ast.parse(Path(tk.__file__).read_text(encoding="utf-8"))
    (guarded,) = (node for node in tree.body if isinstance(node, ast.If))
    static = {alias.name for node in guarded.body for alias in node.names}
    assert static == set(dir(tk)) - {"__version__"}


def test_the_reference_covers_every_module_but_mooses():
    pages = "".join(x.read_text(encoding="utf-8") for x in (ROOT / "docs/reference").glob("*.md"))
    wanted = {name for name in surface.modules() if not name.startswith("triskel.moose")}
    assert set(re.findall(r"<!-- reference: (\S+) -->", pages)) == wanted | {
        "commands",
        "protocols",
    }
    filled = reference.on_page_markdown(pages)
    assert "`rehearse(computation, arguments=None, *, storage=None, tolerance=0.001)`" in filled
    assert "- `--model linear|logistic|mlp|trees (required)`: " in filled


#: Defaults that became None, which means the released value unless an owner's study asks for more.
BY_THE_OWNER = {"min_count", "--min-count"}


def entries(lines):
    """Each name or flag, and what its line says of it."""
    pattern = r"\$ triskel(?: [a-z]+)? ?[-\w]*|[^(]*"
    return {(name := re.match(pattern, line)[0]): line[len(name) :] for line in lines}


def parameters(signature):
    """The positional parameters in their order, and every parameter's default."""
    given = ast.parse(f"def f{re.sub('<[^>]*>', '...', signature)}: ...").body[0].args
    ordered = [x.arg for x in (*given.posonlyargs, *given.args)]
    defaults = dict.fromkeys(ordered) | dict(zip(ordered[::-1], given.defaults[::-1], strict=False))
    defaults |= {x.arg: y for x, y in zip(given.kwonlyargs, given.kw_defaults, strict=True)}
    defaults |= {star: ast.Constant(...) for star in ("vararg", "kwarg") if getattr(given, star)}
    return ordered, {name: value and ast.unparse(value) for name, value in defaults.items()}


def test_every_call_and_command_of_the_first_release_still_fits():
    released = entries((ROOT / "tests/data/surface_v1.txt").read_text("utf-8").splitlines())
    current = entries(surface.listing())
    assert len(released) > 500 and not released.keys() - current.keys()
    for name, now in current.items():
        then = released.get(name)
        if name.startswith("$"):
            existed = any(x.split()[:3] == name.split()[:3] for x in released)
            assert "required" not in now or "required" in (then or "") or not existed, name
            kept = set(re.findall(r"\(default .*\)|[a-z]+(?=\|)|(?<=\|)[a-z]+", then or ""))
            assert name.split()[-1] in BY_THE_OWNER or all(x in now for x in kept), name
        elif then:
            (old_order, old), (order, new) = parameters(then), parameters(now)
            assert order[: len(old_order)] == old_order, name
            assert all(new[x] == old[x] or x in BY_THE_OWNER or old[x] is None for x in old), name
            assert all(new[x] is not None for x in new.keys() - old.keys()), name
