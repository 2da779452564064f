"""The results that the examples claim."""

import re
import runpy

import pytest

from tests.test_examples import EXAMPLES, as_in_a_fresh_process  # noqa: F401

pytestmark = pytest.mark.slow


def figures(name, capsys):
    runpy.run_path(str(EXAMPLES / name))
    return list(map(float, re.findall(r"\d\.\d+", capsys.readouterr().out)))


def test_ten_distilled_digits_classify_the_rest(capsys):
    real, distilled = figures("distillation.py", capsys)
    assert real < 0.8 and distilled >= 0.95


def test_wider_networks_end_nearer_to_the_kernel(capsys):
    narrow, wide = figures("wide_network.py", capsys)
    assert wide < min(0.1, narrow / 4)
