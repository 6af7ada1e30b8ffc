"""Guessing which columns identify people, for a table whose owner has not said.

No guess from headings and shapes is sure. These only ever make a worker tell less, or fill in a
draft for the owner to correct.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from triskel.files.cells import Cells, alike
from triskel.files.dates import is_date_like

#: A value is told only if so many share it, and a draft points out those that fewer do.
MANY = 10

_PERSONAL = re.compile(
    r"(first|last|sur|fore|given|family|full|nick|user|vor|nach)?names?|notes?|comments?|remarks?"
    r"|address|e?mail|phone|id|mrn|ssn|dob"
)
_PEOPLE = {"patient", "person", "subject", "participant", "customer", "client", "employee"}
_SHORT = {"pt", "pat", "pid", "subj", "usubjid", "subjid", "user", "member", "mrn", "ssn"}
_CODE = re.compile(r"(?=(?:.*[0-9]){2})(?=.*[A-Z])[A-Z0-9][-A-Z0-9 _]{3,40}|[0-9][-0-9 ]{4,40}")
#: The most columns that are compared with each other.
_COMPARED = 8


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_id(name: str) -> bool:
    """Whether a heading suggests a column of ids."""
    words = _words(name)
    person = re.sub(" (no|nr|num|number)$", "", " ".join(words))
    return person in _PEOPLE or words[-1:] in (["id"], ["mrn"], ["ssn"])


def is_personal(name: str) -> bool:
    """Whether a heading suggests ids, names or notes."""
    return is_id(name) or any(map(_PERSONAL.fullmatch, _words(name)))


def names_people(name: str) -> bool:
    """Whether a heading suggests the ids or names of people, and not of sites or drugs."""
    words = " ".join(_words(name))
    stem = re.sub(" ?(id|no|nr|num|number|code|name)$", "", words)
    return bool({words, stem} & (_PEOPLE | _SHORT))


def may_name_people(name: str) -> bool:
    """The same, or a bare "id" or "name", which may as well be a visit's."""
    return names_people(name) or " ".join(_words(name)) in ("id", "name", "full name")


def look_identifying(texts: Sequence[str]) -> bool:
    """Whether most of these values are dates, or codes such as P0017 and SW1A 1AA."""
    first = [text for text in texts[:20] if text]
    return 2 * sum(bool(_CODE.fullmatch(x)) or is_date_like(x) for x in first) > len(first)


def find_person(cells: Cells) -> int | None:
    """The column that seems to say whose row each is. Of several, the one with fewest values.

    Its heading names people. Or else its values look identifying, and each fixes the value in
    another such column, as a birth date fixes a postcode.
    """
    named = [place for place, name in enumerate(cells.names) if may_name_people(name)][:_COMPARED]
    shaped = [
        place
        for place, vector in enumerate(cells.vectors)
        if cells.names[place] and look_identifying(vector.spelt(slice(20)).tolist())
    ][:_COMPARED]
    places = {place: alike(cells.vectors[place]) for place in {*named, *shaped}}
    sizes = {place: int(values.max(initial=0)) + 1 for place, values in places.items()}
    # A column "member" with two values says yes or no.
    found = [place for place in named if sizes[place] > 2 or place in shaped]
    if not any(names_people(cells.names[place]) for place in found):
        found += [
            place
            for place, other in itertools.permutations(shaped, 2)
            if 2 * sizes[place] <= cells.rows
            and sizes[other] > 1
            and (people_per_value(places[place], places[other]) == 1).all()
        ]
    return min(found, key=sizes.__getitem__, default=None)


def people_per_value(values: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """How many people have each value, given both as places from 0. With no `people`, the rows."""
    if people is not None and len(people):
        span = int(people.max()) + 1
        values = np.unique(values.astype(np.int64) * span + people) // span
    return np.bincount(values)
