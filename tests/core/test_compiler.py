"""The compiler's options never change a result, or stop a run."""

import numpy as np

from jaxtp._core import compiler

MATRIX = np.arange(6.0).reshape(2, 3)


def square(matrix):
    return matrix @ matrix.T


def test_the_options_change_no_result():
    np.testing.assert_array_equal(compiler.jit_on_one_thread(square)(MATRIX), square(MATRIX))


def test_a_compiler_that_lacks_an_option_does_without_them(monkeypatch):
    monkeypatch.setitem(compiler._ON_ONE_THREAD, "xla_cpu_no_such_option", True)
    np.testing.assert_array_equal(compiler.jit_on_one_thread(square)(MATRIX), square(MATRIX))
