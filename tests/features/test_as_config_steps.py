import json

import numpy as np
import pandas as pd
import pytest

from sparkfs.cli.main import main


@pytest.fixture
def run_config(spark, tmp_path):
    def run_and_list_selected(**config):
        file = tmp_path / "config.yaml"
        output = tmp_path / "output"
        file.write_text(json.dumps(config | {"output": str(output)}))
        assert main(["run", str(file)]) == 0
        return json.loads((output / "selection.json").read_text())["selected"]

    return run_and_list_selected


@pytest.mark.slow
def test_signal_and_formula_stages_run_as_steps(run_config, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(1, 9, (1000, 3)), columns=["mass", "volume", "noise"])
    table["density"] = table["mass"] / table["volume"] + random.normal(0, 0.05, len(table))
    wave = np.sin(2 * np.pi * 10 * np.arange(64) / 64)
    table["O1"] = [density * wave + random.normal(0, 2, 64) for density in table["density"]]
    table.to_parquet(tmp_path / "table.parquet")
    parents = {"inputCols": ["mass", "volume", "noise"]}
    steps = [
        {"transform_search": parents},
        {"constructor": parents},
        {"fourier": {"inputCol": "O1", "sampleRate": 64, "numPeaks": 0, "length": 64}},
        {"band_power": {"inputCols": ["O1"], "sampleRate": 64, "bands": {"alpha": [8, 12]}}},
        {"filter": {"score": "pearson", "k": 4}},
    ]
    selected = run_config(input=str(tmp_path / "table.parquet"), label="density", steps=steps)
    assert selected == ["mass / volume", "O1_10Hz", "O1_alpha", "1/volume"]


def test_sift_runs_as_a_step(run_config, tmp_path):
    cv2 = pytest.importorskip("cv2")
    for number in range(8):
        canvas = np.zeros((64, 64), np.uint8)
        directory = tmp_path / "images" / f"disc={number % 2}"
        if number % 2:
            cv2.circle(canvas, (32, 32), 6 + number, 255, -1)
        else:
            cv2.drawMarker(canvas, (32, 32), 255, cv2.MARKER_CROSS, 20 + number, 4)
        directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / f"{number}.png"), canvas)
    selected = run_config(
        input={"path": str(tmp_path / "images"), "format": "binaryFile"},
        label="disc",
        exclude=["path", "modificationTime", "length"],
        steps=[{"sift": {"numWords": 3}}, {"filter": {"score": "f", "k": 1}}],
    )
    assert selected in (["sift_0"], ["sift_1"], ["sift_2"])
