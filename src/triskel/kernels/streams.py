"""Random streams: AES-CTR under a key that a small group of hosts shares for one run."""

import mmap

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

KEY_BYTES = 16
#: Private pages that are never written are all one page of zeros, which stays in the cache.
ZEROS = memoryview(mmap.mmap(-1, 1 << 22, mmap.MAP_PRIVATE, mmap.PROT_READ))


class Stream:
    """Key stream that is read by position, so that each holder may draw in its own order.

    The counter is a page number followed by an offset. A plan gives each draw its own offset, and
    each execution of a plan or of a loop's body turns to a new page. So no counter is used twice.
    """

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        self._pages = 0

    def new_page(self) -> int:
        """A page that no earlier draw has used."""
        self._pages += 1
        return self._pages

    def fill(self, out: memoryview, page: int, offset: int) -> None:
        """Overwrite `out` with the bytes from `offset`, a multiple of 16, of a page."""
        self._cipher.reset_nonce((page << 64 | offset >> 4).to_bytes(16, "big"))
        while len(out) > len(ZEROS):
            self._cipher.update_into(ZEROS, out[: len(ZEROS)])
            out = out[len(ZEROS) :]
        self._cipher.update_into(ZEROS[: len(out)], out)
