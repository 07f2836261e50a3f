"""Keeps objects alive for the CUDA graphs that read their memory.

A graph owns a "user object", and the driver calls its destructor once the graph, its instances and
their launches have all gone. That is on the driver's thread, perhaps at exit, where neither Python
nor CUDA may be called. So the destructor is the C library's `sem_post`, and we poll the semaphore.
"""

import ctypes

from compiler_ops._ffi import keep_forever

_Semaphore = ctypes.c_uint64 * 8  # Twice Linux's sem_t.
_libc = ctypes.PyDLL(None)


class Keeper:
    def __init__(self) -> None:
        self._kept: dict[int, object] = {}
        """By the address of a semaphore."""
        self._spare: list[int] = []

    def keep(self, owner: object) -> tuple[int, int]:
        """The argument and the address of a C function whose call lets `owner` go."""
        try:
            semaphore = self._spare.pop()
        except IndexError:
            semaphore = ctypes.addressof(keep_forever(_Semaphore()))
            _libc.sem_init(ctypes.c_void_p(semaphore), 0, 0)
        self._kept[semaphore] = owner
        return semaphore, ctypes.cast(_libc.sem_post, ctypes.c_void_p).value or 0

    def drop_unused(self) -> None:
        for semaphore in list(self._kept):
            if _libc.sem_trywait(ctypes.c_void_p(semaphore)) == 0:
                del self._kept[semaphore]
                self._spare.append(semaphore)
