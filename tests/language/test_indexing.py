import numpy as np
import pytest

import triskel as tk

X = np.arange(120).reshape(2, 3, 4, 5)


def random_key(rng):
    """A key for X, of every kind of entry."""
    key, axis = [], 0
    while axis < X.ndim and rng.random() < 0.85:
        n, kind = X.shape[axis], rng.integers(8)
        if kind == 0:
            key.append(None)
        elif kind == 1 and not any(item is ... for item in key):
            return (*key, ..., *[rng.integers(-5, 5, 2), 1, slice(1, None)][rng.integers(3) :][:1])
        elif kind == 2 and axis + 1 < X.ndim:
            mask = np.zeros(X.shape[axis : axis + 2], bool)
            mask.flat[rng.choice(mask.size, 2, replace=False)] = True
            key, axis = [*key, mask], axis + 2
        else:
            choices = [
                rng.integers(-n, n),
                slice(rng.integers(-n, n), None, rng.choice([-2, -1, 1, 2])),
                slice(None),
                rng.integers(-n, n, 2).tolist(),
                rng.integers(-n, n, (3, 1)),
                rng.permutation(n) < 2,
            ]
            key, axis = [*key, choices[rng.integers(len(choices))]], axis + 1
    return tuple(key)


def test_random_keys_pick_what_numpy_picks(trio):
    rng = np.random.default_rng(1)
    keys = [random_key(rng) for _ in range(300)]
    keys = [key for key in keys if len(key) <= 4 or not any(item is ... for item in key)]
    for got, key in zip(trio.run(lambda x: tuple(x[key] for key in keys), X), keys, strict=True):
        assert got.shape == X[key].shape, key
        assert (got == X[key]).all(), key


@pytest.mark.parametrize(
    "key",
    [0, -1, (..., 1), (1, ..., None, slice(2)), [1, 0], (..., [0, 4]), (0, [2, 1]), []],
    ids=str,
)
def test_keys_that_need_no_shape(trio, key):
    computation, arguments = trio.computation(lambda x: x[key], [X], trio.joint, declared=False)
    np.testing.assert_array_equal(tk.rehearse(computation.trace(), arguments)["output_0"], X[key])


@pytest.mark.parametrize(
    "key",
    [2, (0,) * 5, [0, 2], ([0], [3]), ([0, 1], [0, 1, 2]), (..., ...), np.ones((3, 2), bool)],
    ids=str,
)
def test_a_key_that_does_not_fit_is_a_shape_error(trio, key):
    with pytest.raises(tk.ShapeError, match=r"test_indexing\.py:\d+"):
        trio.trace(lambda x: x[key], X)


@pytest.mark.parametrize("key", [0.5, "age", [0.5], slice(0.5), True], ids=str)
def test_a_key_of_the_wrong_type(trio, key):
    with pytest.raises(tk.DTypeError, match=r"test_indexing\.py:\d+"):
        trio.trace(lambda x: x[key], X)


@pytest.mark.parametrize("key", [np.array(1), np.array([True, False])], ids=str)
def test_a_secret_index_is_refused(trio, key):
    with pytest.raises(tk.DTypeError, match=r"public index.*`where`"):
        trio.trace(lambda x, i: x[i], X, key)


def test_indices_and_slices_follow_a_counter(trio):
    def pick(x, i):
        return (
            x[i, :, 2 * i : 2 * (i + 1)]
            + x[0, i + 1, i : i + 2]
            + x[i, [0, 1, 2], i, :, None][..., 0][:, None]
        )

    got = trio.run(lambda x: tk.loop(2, lambda i, total: total + pick(x, i), 0), X, real=True)
    np.testing.assert_array_equal(got, pick(X, 0) + pick(X, 1))


def test_a_slice_whose_length_changes_is_refused(trio):
    with pytest.raises(tk.ShapeError, match="same length on every turn"):
        trio.trace(lambda x: tk.loop(2, lambda i, total: total + x[:i].sum(), 0), X)
