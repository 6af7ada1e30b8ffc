"""What leaves an owner's worker, as the others see it after decryption."""

import struct

import numpy as np
import pytest
from cluster.programs import clinic, joint, lab, opened, run, shared
from soak_deployment import PARTIES, wait_for

import triskel as tk
from triskel.cluster.frames import Wire
from triskel.errors import TriskelError

MARKER = 4242.171875
WORDS = "Zebediah"


def spellings(number):
    scaled = int(number * 2**18)
    return [str(number)[:7].encode(), struct.pack("<d", number), struct.pack("<q", scaled)[:5]]


@pytest.fixture
def tapped(deploy, monkeypatch):
    """A deployment in which each member's folder has a file of all that it read from its links."""
    site, fill = deploy(), Wire._fill
    for party in PARTIES:
        (site.root / party / "tap").touch()

    def tapping(wire, buffer):
        if full := fill(wire, buffer):
            with (site.root / "analyst" / "tap").open("ab") as tap:
                tap.write(buffer)
        return full

    monkeypatch.setattr(Wire, "_fill", tapping)
    return site.start()


def holders(site, needles):
    """The members that have any of these bytes in a frame, a log or a file."""
    return {
        member
        for member in site.members
        for path in (site.root / member).rglob("*")
        if path.is_file() and any(needle in path.read_bytes() for needle in needles)
    }


@tk.computation
def exceeds():
    x = shared(lab, "table.csv", columns=["dose"])
    with joint:
        count = tk.sum(tk.cast(x * 0.5 > 100, x.dtype))
    return opened(clinic, count)


def test_a_marker_stays_with_its_owner_in_runs_that_succeed_and_that_fail(tapped):
    table = tapped.data("lab") / "table.csv"
    tapped.approve(exceeds)
    table.write_text(f"name,dose\n{WORDS},{MARKER}\nB,1\n")
    assert run(tapped.client(), exceeds, {}) == 1
    errors = []
    for broken in (f"dose\n1\n{WORDS}\n", f"dose\n1\n99{MARKER}\n", f"{WORDS}\n{MARKER}\n"):
        table.write_text(broken)
        with pytest.raises(TriskelError, match="only its operator can read it") as caught:
            run(tapped.client(), exceeds, {})
        errors.append(str(caught.value))
    for party in PARTIES:
        wait_for(lambda: sum(x["event"] == "failed" for x in tapped.audit(party)) == 3)  # noqa: B023

    needles = [WORDS.encode(), *spellings(MARKER), *spellings(MARKER / 2)]
    assert holders(tapped, needles) == {"lab"}
    public = "".join([*errors, tapped.log("lab"), str(tapped.audit("lab"))]).encode()
    assert not any(needle in public for needle in needles)
    reports = (tapped.root / "lab" / "lab.state" / "failures").iterdir()
    assert any(WORDS in report.read_text() for report in reports)


def test_the_taps_see_a_marker_that_a_program_does_disclose(tapped):
    @tk.computation
    def leak():
        with lab:
            x = tk.load("x.npy", dtype=tk.float64)
        with clinic:
            return tk.identity(x)

    np.save(tapped.data("lab") / "x.npy", [MARKER])
    tapped.approve(leak)
    run(tapped.client(), leak, {})
    assert holders(tapped, spellings(MARKER)) == {"lab", "clinic", "analyst"}


def test_a_value_revealed_to_one_party_and_an_argument_reach_nobody_else(tapped):
    @tk.computation
    def program(y: tk.Argument(lab, dtype=tk.float64)):
        with lab:
            y = tk.cast(y, tk.fixed(13, 18))
        with joint:
            z = y + 1000
        with clinic:
            return tk.save("z.npy", tk.cast(z, tk.float64))

    arguments = {"y": np.array([MARKER])}
    tapped.approve(program, arguments)
    assert holders(tapped, spellings(MARKER)) == set()
    tapped.client().evaluate_computation(program, arguments)
    assert holders(tapped, spellings(MARKER)) == {"lab"}
    assert holders(tapped, spellings(MARKER + 1000)) == {"clinic"}
