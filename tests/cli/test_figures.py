"""`jaxtp figures` replaces only its own figures."""

import pytest
from matplotlib.figure import Figure

from jaxtp import JaxtpError
from jaxtp.cli.figures import figures
from jaxtp.plot.canvas import save_figure


def test_figures_keep_files_that_are_not_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtp.sweeps.paper.paper_figures", lambda *_: [("figure4", Figure())])
    path = tmp_path / "figure4.pdf"
    save_figure(Figure(), path)
    paper = b"%PDF-1.5\n" + b"text" * 1000 + path.read_bytes()
    figures(tmp_path)
    path.write_bytes(paper)
    with pytest.raises(JaxtpError, match="--overwrite"):
        figures(tmp_path)
    assert path.read_bytes() == paper
    figures(tmp_path, overwrite=True)
    assert path.read_bytes() != paper
