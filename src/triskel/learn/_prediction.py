"""The program that scores the rows of a joint table with a model."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

import triskel as tk
from triskel.errors import ArgumentError
from triskel.files import TABLE_SUFFIXES
from triskel.files.learned import CARD_SUFFIX, Card
from triskel.files.prepare import LARGEST, SPELLING_COLUMNS
from triskel.files.results import score_columns
from triskel.files.table import fold
from triskel.language.expression import Expression
from triskel.learn import _sharing
from triskel.learn._joining import Block, join
from triskel.learn._network import forward
from triskel.learn._session import WIDE, Session, emit, open_session
from triskel.learn._tables import FilePath, Stack, Tables, arrange, listed
from triskel.learn._training import feature_requests
from triskel.runtime.storage import FolderStorage

#: How many deviations from its mean in training a value may lie, so that no score can overflow.
_FARTHEST = 2**20


class Output(NamedTuple):
    """Columns of scores, on the recipient's host. With `labels`, the values index those."""

    values: Expression
    names: Sequence[str]
    labels: Sequence[Any] = ()


class Fitted(NamedTuple):
    """A model whose numbers the client has, and gives to `owner` as an argument."""

    owner: str
    card: Card
    vector: np.ndarray


@contextmanager
def open_prediction(
    tables: Tables, model: tuple[str, FilePath] | Fitted, to: str | None, out: FilePath | None
) -> Iterator[Prediction]:
    if out is not None and PurePath(out).suffix.lower() not in TABLE_SUFFIXES:
        raise ArgumentError(f"Scores are a table: end {out} in one of {', '.join(TABLE_SUFFIXES)}.")
    guests, reads = [model[0]], []
    if not isinstance(model, Fitted):
        reads = [path := Path(model[1]).expanduser()]
        if path.suffix.lower() not in (".onnx", CARD_SUFFIX):
            raise ArgumentError(f"A model's file ends in .onnx or {CARD_SUFFIX}, unlike {path}.")
        if getattr(tables, "runtime", True) is None and path.suffix.lower() == CARD_SUFFIX:
            # The hosts that trained it have to be started too.
            guests += FolderStorage(path.parent).describe(path.name)["learned"]["hosts"]
    with open_session(tables, to, out=out, reads=reads, guests=guests) as session:
        yield Prediction(session, model, out)


class Prediction:
    """Plans a run from the descriptions of the tables and the model. `program` is what to trace."""

    def __init__(
        self, session: Session, model: tuple[str, FilePath] | Fitted, out: FilePath | None
    ) -> None:
        self.session, self.key = session, None if out is None else session.key(out)
        self.arguments: dict[str, np.ndarray] = {}
        self.model: _Learned | _Foreign
        if isinstance(model, Fitted):
            self.model = _Learned(session, model.owner, None, model.card)
            self.arguments = {"model": model.vector}
        else:
            owner, key = model[0], session.key(model[1])
            described = session.runtime.describe(owner, key)
            if "learned" in described:
                card = Card.from_plain(described["learned"], key)
                self.model = _Learned(session, owner, key, card)
            else:
                self.model = _Foreign(session, owner, key, described)
        self.layout = self.model.layout
        self._written: dict[str, Any] = {}

    def notes(self) -> list[str]:
        told = f"{self.session.to} learns which ids matched."
        return [*self.layout.notes(), *self.model.notes(), *[told] * self.layout.inner]

    def program(self) -> dict[str, Expression]:
        session, layout = self.session, self.layout
        theirs = [s for s in layout.stacks if session.to in [x.owner for x in s.sources]]
        leader = (theirs or layout.stacks)[0]
        # After an inner join, a row's place in another owner's file would tell of the rest of it.
        naming = {"position": [{"as": "position"}]} if theirs or not layout.inner else {}
        naming["id"] = [{"name": layout.id or "", "as": "spelling"}]
        with session.joint:
            blocks = [
                self._block(s, naming if s is leader and layout.id else {}) for s in layout.stacks
            ]
            parts, count = join(session, layout, blocks, 1)
            outputs, shown = self.model.score(parts, count)
        with session.recipient:
            position, spelling = (
                session.reveal(parts[name]) if name in parts else tk.zeros((layout.rows, width))
                for name, width in (("position", 1), ("id", SPELLING_COLUMNS if layout.id else 0))
            )
            arrays = [tk.identity(count), position[:, 0], spelling, *(x.values for x in outputs)]
            self._written = {
                "id": layout.id,
                "owners": [(source.owner, source.rows) for source in leader.sources],
                "outputs": [{"names": x.names, "labels": x.labels} for x in outputs],
            }
            shown["rows"] = arrays[0]
            if self.key is None:
                return shown | {f"scores {i}": tk.identity(x) for i, x in enumerate(arrays)}
            bundle = emit("bundle", *arrays, layout=json.dumps(self._written))
            return shown | {"file": tk.save(self.key, bundle)}

    def scores(self, shown: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = [shown[f"scores {i}"] for i in range(3 + len(self._written["outputs"]))]
        return score_columns(self._written, arrays)

    def _block(self, stack: Stack, naming: Mapping[str, Any]) -> Block:
        wanted = {"x": self.model.requests(stack), **naming}
        loaded = [_sharing.read(self.layout, source, **wanted) for source in stack.sources]
        parts = self.model.share([table["x"] for table in loaded])
        for name in naming:
            matrices, start = [], 0
            for table in loaded:
                with table[name].placement:
                    matrices.append(table[name] + start if name == "position" else table[name])
                start += len(table[name])
            parts[name] = _sharing.stacked(matrices, WIDE)
        return Block(parts, [table.get("hash") for table in loaded])


class _Learned:
    """A model that `train` made: in a file, as saved shares, or with no `key` an argument."""

    def __init__(self, session: Session, owner: str, key: str | None, card: Card) -> None:
        self._session, self._owner, self._key, self.card = session, owner, key, card
        if card.players:
            session.seat(card.players)
        names = [feature.name for feature in card.features]
        self.layout = arrange(session.tables, session.sources(), names, only=True)
        self._ranges: list[tuple[Expression, Expression]] = []

    def notes(self) -> list[str]:
        return []

    def requests(self, stack: Stack) -> list[_sharing.Request]:
        return feature_requests(self.card.features, stack)

    def share(self, matrices: Sequence[Expression]) -> dict[str, Expression]:
        values, present, lows, highs = [], [], [], []
        for x in matrices:
            with x.placement:
                values.append(_sharing.filled(x, 0))
                present.append(x == x)
                lows.append(_sharing.filled(x, 2.0**LARGEST).min(0, keepdims=True))
                highs.append(_sharing.filled(x, -(2.0**LARGEST)).max(0, keepdims=True))
        low, high = _sharing.stacked(lows, WIDE).min(0), _sharing.stacked(highs, WIDE).max(0)
        self._ranges.append((low, high))
        return {"x": _sharing.stacked(values, WIDE), "present": _sharing.stacked(present, WIDE)}

    def score(
        self, parts: Mapping[str, Expression], count: Expression
    ) -> tuple[list[Output], dict[str, Expression]]:
        session, card = self._session, self.card
        model, order = card.split(self._vector()), self._order()
        x, present = (parts[name].take(order, 1) for name in ("x", "present"))
        low, high = (tk.concatenate(ends).take(order) for ends in zip(*self._ranges, strict=True))
        self._ranges.clear()
        near = tk.maximum(high - model["mean"], model["mean"] - low) / _FARTHEST <= model["scale"]
        # One over a scale in the billions would have few digits, so divide by its root twice.
        factor = session.require(
            near.all(),
            "A value lies over a million standard deviations from the mean that the model was "
            "trained on. Check the columns' units, and any codes for missing values.",
            tk.rsqrt(model["scale"]),
        )
        z = (x - present * model["mean"]) * factor * factor
        layers = [model[f"layer{index}"] for index in range(len(card.hidden) + 1)]
        scores = forward(tk.concatenate([z, tk.ones((len(z), 1), WIDE)], 1), layers)
        shown = {"blanks": session.reveal(count - present.sum(0)), **self._approvals()}
        if not card.classes:
            return [Output(session.reveal(self._unscaled(scores, model)), ["prediction"])], shown
        chances = session.reveal(
            tk.softmax(scores) if len(card.classes) > 2 else tk.sigmoid(scores)
        )
        with session.recipient:
            chances = tk.clip(chances, 0, 1)
            if len(card.classes) == 2:
                chances = tk.concatenate([1 - chances, chances], 1)
            return [
                Output(chances.argmax(1), ["prediction"], card.classes),
                Output(chances, [f"probability_{label}" for label in card.classes]),
            ], shown

    def _unscaled(self, scores: Expression, model: Mapping[str, Expression]) -> Expression:
        bits = tk.log2(abs(scores).max() + 1) + tk.log2(model["target_scale"] + 1)
        message = "A prediction is too large to hold. Train with the target in a larger unit."
        scale = self._session.require((bits < LARGEST + 1.5).all(), message, model["target_scale"])
        return model["target_mean"] + scale * scores

    def _vector(self) -> Expression:
        shape, owner = (self.card.size,), tk.host_placement(self._owner)
        if self.card.players:
            return tk.load(self._key, dtype=WIDE, shape=shape)
        with owner:
            if self._key is None:
                vector = emit("argument", name="model", dtype=tk.float64, shape=shape)
            else:
                vector = tk.load(
                    self._key, json.dumps({"learned": self.card.to_plain()}), shape=shape
                )
        return tk.identity(tk.cast(vector, WIDE))

    def _approvals(self) -> dict[str, Expression]:
        """Saved shares load only if all who trained them take part, and so approve."""
        session = self._session
        absent = set(self.card.hosts) - {*session.tables.files, *session.players, session.to}
        return {
            f"approved by {host}": tk.output(
                f"approved by {host}", tk.constant(True), placement=tk.host_placement(host)
            )
            for host in sorted(absent)
        }

    def _order(self) -> np.ndarray:
        """Where each of the model's inputs is among the joint table's columns."""
        known = {fold(feature.name): feature for feature in self.card.features}
        places = [
            (feature, index)
            for feature in (known[fold(column.name)] for column in self.layout.columns)
            for index in range(len(feature.inputs))
        ]
        found = {place: index for index, place in enumerate(places)}
        return np.array([found[x, i] for x in self.card.features for i in range(len(x.inputs))])


class _Foreign:
    """Any other ONNX model. Its inputs are found by name if it has names, or else by position."""

    card = None

    def __init__(
        self, session: Session, owner: str, key: str, described: Mapping[str, Any]
    ) -> None:
        self._session = session
        self._model = tk.onnx.Model.owned_by(tk.host_placement(owner), key, described)
        ports = self._model.inputs
        self._shapes: dict[str, tuple[int, ...]] = {}
        sources = session.sources()
        for name, port in ports.items():
            shape = (None, None) if port.shape is None else port.shape
            self._shapes[name] = tuple(-1 if n is None else n for n in shape[1:])
        widths = [math.prod(shape) for shape in self._shapes.values()]
        present = {name for source in sources for name in source.columns}
        single = set(widths) == {1} and (len(ports) > 1 or fold(next(iter(ports))) in present)
        names = list(described.get("feature_names") or (ports if single else ()))
        self._named = bool(names)
        self.layout = arrange(session.tables, sources, names, only=self._named)
        self._names = names or [column.name for column in self.layout.columns]
        free = len(widths) == 1 and -1 in self._shapes[next(iter(ports))]
        if not free and sum(widths) != len(self._names):
            raise ArgumentError(
                f"{key} takes {sum(widths)} values a row, and the tables have "
                f"{len(self._names)} columns: {listed(self._names)}. Name the ids with `--id`, "
                "and leave out the others with `--exclude`."
            )
        self._widths = [len(self._names)] if free else widths

    def notes(self) -> list[str]:
        note = f"The model names no columns, so it gets them in this order: {listed(self._names)}."
        return [] if self._named else [note]

    def requests(self, stack: Stack) -> list[_sharing.Request]:
        # Nothing says how the model's training filled in blanks.
        return [_sharing.number(column.name, required=True) for column in stack.columns]

    def share(self, matrices: Sequence[Expression]) -> dict[str, Expression]:
        if any(port.dtype == "float32" for port in self._model.inputs.values()):
            # Then a value that equals a tree's threshold goes the way that it would in the clear.
            matrices = [tk.cast(x, tk.float32, placement=x.placement) for x in matrices]
        return {"x": _sharing.stacked(matrices, WIDE)}

    def score(
        self, parts: Mapping[str, Expression], count: Expression
    ) -> tuple[list[Output], dict[str, Expression]]:
        places = {fold(column.name): index for index, column in enumerate(self.layout.columns)}
        x, inputs = parts["x"].take(np.array([places[fold(n)] for n in self._names]), 1), {}
        for (name, shape), width in zip(self._shapes.items(), self._widths, strict=True):
            inputs[name], x = x[:, :width].reshape(len(x), *shape), x[:, width:]
        outputs = self._model(inputs, dtype=WIDE)
        return [self._output(name, value) for name, value in outputs.items()], {}

    def _output(self, name: str, value: Expression) -> Output:
        if value.shape[:1] != (self.layout.rows,):
            raise ArgumentError(
                f"The model's output {name!r} has the shape {value.shape}, which is no score for "
                f"each of {self.layout.rows} rows. Export it with a free first axis."
            )
        classes, width = self._model.classes, value.size // len(value)
        values, alone = self._session.reveal(value), len(self._model.outputs) == 1
        if classes and value.dtype.is_integer and width == 1:
            return Output(values, ["prediction"], classes if isinstance(classes[0], str) else ())
        if width == 1:
            return Output(values, ["prediction" if alone else name])
        stem = "probability" if "prob" in name.lower() else name
        return Output(
            values, [f"{stem}_{x}" for x in (classes if len(classes) == width else range(width))]
        )
