import json
import os
from pathlib import Path

import pytest
import torch

from gausslock import InputError, evaluate, finetune
from gausslock.metrics.lpips import load_lpips


@pytest.fixture(scope="module")
def metric():
    try:
        return load_lpips(torch.device("cpu"))
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_agrees_with_the_lpips_package(metric, monkeypatch):
    import lpips

    # PyTorch refuses the package's own calibration file, which is in its pre-1.6 format. That
    # format holds each tensor's raw bytes, so ours can be compared with it and then copied in.
    reference = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    calibration_file = (Path(lpips.__file__).parent / "weights/v0.1/vgg.pth").read_bytes()
    assert [len(weights) for weights in metric.calibration] == [64, 128, 256, 512, 512]
    for layer, weights in zip(reference.lins, metric.calibration, strict=True):
        assert weights.numpy().tobytes() in calibration_file
        layer.model[1].weight.data = weights.view(1, -1, 1, 1)
    for key, parameter in reference.net.named_parameters():
        parameter.data = metric.vgg["features." + key.split(".", 1)[1]]
    torch.manual_seed(0)
    for size, compared in (64, 64), (512, 256):
        smooth = torch.nn.functional.interpolate(torch.rand(2, 3, 8, 8), size, mode="bicubic")
        a, b = (smooth + 0.1 * torch.randn_like(smooth)).clamp(0, 1).split(1)
        a.requires_grad_()
        resized = (
            torch.nn.functional.interpolate(2 * x - 1, compared, mode="bilinear") for x in (a, b)
        )
        monkeypatch.setattr("gausslock.metrics.lpips.has_bfloat16", lambda _, s=size: s == 64)
        expected, score = reference(*resized).sum(), metric(a.detach()[None], b[None]).item()
        assert score == pytest.approx(expected.item(), abs=1e-4)
        assert metric(a[None], b[None]).item() == pytest.approx(score, rel=0.01)  # As a loss.
        monkeypatch.setattr("gausslock.metrics.lpips.has_bfloat16", lambda _: False)
        actual = metric(a[None], b[None]).sum()
        assert expected > 0.1
        assert actual.item() == pytest.approx(expected.item(), abs=1e-4)
        gradients = [torch.autograd.grad(value, a)[0] for value in (expected, actual)]
        assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()


@pytest.mark.usefixtures("metric")
def test_finetune_and_evaluate_run_with_lpips(micro, tmp_path):
    options = {"data": "procedural:box:2", "lpips": True}
    out = tmp_path / "m.safetensors"
    result = finetune(micro, mode="full", steps=8, learning_rate=3e-3, out=out, **options)
    first_step = json.loads(result.log.read_text().splitlines()[0])
    assert first_step["terms"].keys() == {"color", "alpha", "lpips"}
    assert first_step["terms"]["lpips"] > 0.05
    assert 0 < evaluate(out, **options).lpips < evaluate(micro, **options).lpips
