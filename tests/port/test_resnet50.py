"""The pretrained ResNet-50 of `transformers` against `paddle.vision`'s. It downloads 100 MB of weights."""

import pytest

pytest.importorskip("paddle")
pytest.importorskip("torch")

import paddle
import torch

from harness import assert_parity, check_parity
from support.port_models import normal, training, unexpected

pytestmark = pytest.mark.nightly


@pytest.fixture
def models():
    transformers = pytest.importorskip("transformers")
    reference = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return reference, paddle.vision.models.resnet50()


def test_agrees_in_eval_mode(models):
    result = assert_parity(*models, normal(1, 3, 224, 224), mode="eval", strict=True)
    assert result.notes == []


def test_training_differs_only_in_the_running_variance(models):
    options = training("SGD", "Momentum", {"momentum": 0.9})
    options["loss"] = (
        lambda output, label: torch.nn.functional.cross_entropy(output.logits, label),
        options["loss"][1],
    )
    result = check_parity(*models, normal(4, 3, 64, 64), mode="train", **options)
    assert [(finding.variant, finding.steps) for finding in result.findings] == [("biased_running_variance", 3)]
    assert (result.status, len(result.losses)) == ("known", 3)


def test_slips_are_named(models):
    reference, port = models
    port.layer2[1].bn2._epsilon = 1e-4
    port.layer3[2].bn1._momentum = 0.1
    port.layer4[0].conv2 = paddle.nn.Conv2D(512, 512, 3, 2, "same", bias_attr=False)
    port.layer1[1].conv1.weight.stop_gradient = True
    result = check_parity(reference, port, normal(2, 3, 64, 64), mode="train")
    nodes = [finding.node for finding in unexpected(result)]
    assert nodes == ["layer2.1.bn2", "layer4.0.conv2", "layer3.2.bn1", "layer1.1.conv1"]
