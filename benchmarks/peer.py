"""Timing jaxtp and Neural Tangents in turn, each in a process of its own Python."""

import argparse
import sys
from typing import NamedTuple

import numpy as np

from benchmarks.common import describe_machine, header, in_child, row


class Timed(NamedTuple):
    """One library's best time on a case, and a corner of its result."""

    seconds: float
    corner: list
    rows: int


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peer", help="the Python that has Neural Tangents")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.child and not arguments.peer:
        parser.error("--peer is required")
    return arguments


def race(module, arguments):
    """Print the table of the cases that `module --child LIBRARY` times."""
    describe_machine()
    own_rounds, peer_rounds = [], []
    for _ in range(arguments.rounds):
        own_rounds.append(in_child(module, "--child", "jaxtp", python=sys.executable))
        peer_rounds.append(in_child(module, "--child", "peer", python=arguments.peer))
    header("Case", "Rows", "jaxtp s", "Neural Tangents s", "Ratio", "Largest difference")
    for case in own_rounds[0]:
        own = min(Timed(*each[case]) for each in own_rounds)
        peer = min(Timed(*each[case]) for each in peer_rounds)
        difference = np.abs(np.subtract(own.corner, peer.corner)).max()
        row(case, own.rows, own.seconds, peer.seconds, peer.seconds / own.seconds, difference)
