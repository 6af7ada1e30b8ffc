import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import triskel as tk

ann, ben, cat = hosts = [tk.host_placement(name) for name in ("ann", "ben", "cat")]
joint = tk.replicated_placement("joint", hosts)
KEY = bytes(range(16))
SEALED = tk.AesTensorType(tk.fixed(24, 40))


def bits(data):
    return np.unpackbits(np.frombuffer(data, np.uint8)).astype(bool)


def decryptor(owner, where, vtype=SEALED):
    @tk.computation
    def decrypt(k: tk.Argument(owner, vtype=tk.AesKeyType()), c: tk.Argument(ann, vtype=vtype)):
        return tk.cast(tk.decrypt(k, c, placement=where), tk.float64, placement=ben)

    return decrypt


def shares(key):
    a, b = np.random.default_rng(0).random((2, *key.shape)) < 0.5
    parts = [a, b, a ^ b ^ key]
    return {
        f"k/{host.name}/share{j % 3}": parts[j % 3]
        for i, host in enumerate(hosts)
        for j in (i, i + 1)
    }


@pytest.mark.parametrize("where", [ben, joint], ids=["host", "shares"])
def test_known_ciphertexts(trio, where):
    messages = [
        "a0a1a2a3a4a5a6a7a8a9aaab aa8638bb7e89330a8a78b4804612b060",
        "b0b1b2b3b4b5b6b7b8b9babb a1364f623868d4c041d5a6c6d57a1fe6",
    ]
    sealed = np.stack([bits(bytes.fromhex(message)) for message in messages], 1)
    tk.LocalRuntime().set_default()
    assert decryptor(cat, where)(bits(KEY), sealed)["output_0"].tolist() == [1.5, -2.25]
    alone = decryptor(joint, where)(c=sealed[:, 1], **shares(bits(KEY)))["output_0"]
    assert (alone.shape, alone) == ((), -2.25)


def test_random_arrays_with_a_key_for_each_element(trio):
    rng = np.random.default_rng(1)
    steps = rng.integers(-(2**52), 2**52, 6)
    keys, nonces = [rng.bytes(16) for _ in steps], [rng.bytes(12) for _ in steps]
    messages = [
        nonce + AESGCM(key).encrypt(nonce, int(n).to_bytes(16, signed=True), None)[:16]
        for key, nonce, n in zip(keys, nonces, steps, strict=True)
    ]
    key, sealed = (np.stack(list(map(bits, x)), 1).reshape(-1, 2, 3) for x in (keys, messages))
    tk.LocalRuntime().set_default()
    got = decryptor(joint, joint)(shares(key), sealed)["output_0"]
    np.testing.assert_array_equal(got, steps.reshape(2, 3) / 2**40)


@pytest.mark.parametrize("values", [-0.75, [[1.5, -1e6, 0], [2**-40, 7, 7]], []], ids=str)
def test_encrypt_gives_what_decrypt_takes(values):
    sealed = tk.encrypt(KEY, values)
    assert (sealed.shape, sealed.dtype) == ((224, *np.shape(values)), bool)
    got = tk.rehearse(decryptor(cat, cat), {"k": bits(KEY), "c": sealed})["output_0"]
    np.testing.assert_array_equal(got, values)


def test_no_nonce_is_used_twice():
    nonces = np.concatenate([tk.encrypt(KEY, np.zeros(50))[:96] for _ in range(2)], 1)
    assert np.unique(nonces, axis=1).shape == (96, 100)


def test_wrong_uses_are_refused():
    with pytest.raises(tk.RangeError):
        tk.encrypt(KEY, [np.nan])
    with pytest.raises(tk.ArgumentError, match="16 bytes"):
        tk.encrypt(KEY * 2, 1)
    with pytest.raises(tk.DTypeError, match=r"fixed\(24, 40\)"):
        decryptor(cat, joint, tk.AesTensorType(tk.fixed(13, 18))).trace()
    with pytest.raises(tk.DTypeError, match="AesTensorType"):
        decryptor(cat, joint, tk.TensorType(tk.bool_)).trace()
