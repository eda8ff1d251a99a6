import json

import pytest
import trimesh

import gausslock
from gausslock.cli.main import main


def test_each_data_argument_gets_its_own_scores(tmp_path, capsys):
    for name, mesh in {"box": trimesh.creation.box(), "ball": trimesh.creation.icosphere()}.items():
        mesh.export(tmp_path / f"{name}.ply")
    arguments = ["procedural:shoe:3", str(tmp_path)]
    assert main(["evaluate", "builtin", "--data", *arguments, "--json"]) == 0
    pooled = json.loads(capsys.readouterr().out)
    separate = [gausslock.evaluate("builtin", data=argument) for argument in arguments]
    for argument, expected in zip(arguments, separate, strict=True):
        scores = pooled["per_dataset"][argument]
        assert scores["objects"] == expected.objects
        assert scores["psnr"] == pytest.approx(expected.psnr, abs=1e-3)
    expected_psnr = (3 * separate[0].psnr + 2 * separate[1].psnr) / 5
    assert (pooled["objects"], pooled["psnr"]) == (5, pytest.approx(expected_psnr, abs=1e-3))

    rows = gausslock.evaluate("builtin", data=arguments).summary().splitlines()[1:]
    expected_rows = [[arguments[0], "3"], [arguments[1], "2"], ["all", "5"]]
    assert [row.split()[:2] for row in rows] == expected_rows
