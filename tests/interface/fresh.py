"""Runs scripts as new processes would, for `test_recalling.py`, each in a fork of one that is quick to start.

It reads a JSON list of scripts and prints what each left in `answer`. One that starts with LEAN may
not import the compiler, and its answer is "miss" if it tries.
"""

import json
import os
import pickle
import sys
import traceback

import numpy as np

import compiler_ops as co

LEAN = "# lean\n"


class Miss(BaseException):
    pass


class Refusal:
    def find_spec(self, name, *_):
        if name == "compiler_ops._tvm":
            raise Miss


def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except co.Error as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it raised nothing")


def answer_of(script):
    names = {"co": co, "np": np, "os": os, "sys": sys, "error_of": error_of, "answer": None}
    if script.startswith(LEAN):
        sys.meta_path.insert(0, Refusal())
    try:
        exec(script, names)
    except Miss:
        return "miss"
    return names["answer"]


def in_a_fork(script):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writer, "wb") as file:
                pickle.dump(answer_of(script), file)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as file:
        data = file.read()
    os.waitpid(child, 0)
    return pickle.loads(data)


if __name__ == "__main__":
    pickle.dump(list(map(in_a_fork, json.load(sys.stdin))), sys.stdout.buffer)
