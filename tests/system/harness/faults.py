"""The test's side of src/base/faults.h."""

import mmap
import os
import struct

FAIL, STALL = 1, 2


class Faults:
    def __init__(self, daemon):
        path = daemon.folder / "faults"
        path.write_bytes(bytes(124))
        with path.open("r+b") as file:
            self.board = mmap.mmap(file.fileno(), 0)
        self.env = os.environ | {"HUTCH_FAULTS": str(path)}

    def arm(self, action, steps=1, only=""):
        struct.pack_into("i56sI56s", self.board, 4, steps, b"", 0, only.encode())
        struct.pack_into("I", self.board, 0, action)

    def struck(self):
        """The name of the step, if it has come to that."""
        step, struck = struct.unpack_from("56sI", self.board, 8)
        return struck and step.rstrip(b"\0").decode()

    def disarm(self):
        struct.pack_into("I", self.board, 0, 0)
