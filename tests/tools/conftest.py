import pytest

HEADER = "name count n c k groups input kernel stride pad_before pad_after dilation"


@pytest.fixture(autouse=True)
def tuning_file(tmp_path, monkeypatch):
    path = tmp_path / "cache" / "tuning.json"
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(path))
    return path


@pytest.fixture
def suite(tmp_path):
    """A file of two small layers."""
    lines = (
        HEADER,
        "wide 3 2 16 24 1 12x10 3x3 1x1 1x1 1x1 1x1",
        "uneven[b] 1 1 6 4 2 31 4 2 3 0 2",
    )
    path = tmp_path / "layers.tsv"
    path.write_text("".join(line.replace(" ", "\t") + "\n" for line in lines))
    return path
