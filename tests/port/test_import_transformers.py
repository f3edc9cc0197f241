"""Language models from `transformers` become cases that compute their loss, with padding, masks and labels."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from harness.adapter.registry import load_adapter  # noqa: E402
from harness.case import load_cases  # noqa: E402
from harness.known.record import KnownDifferences  # noqa: E402
from harness.port.importing import import_model  # noqa: E402
from harness.verdict import judge  # noqa: E402

SIZES = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
KINDS = {
    "llama": ("LlamaForCausalLM", {"num_key_value_heads": 2}),
    "bert": ("BertForMaskedLM", {"max_position_embeddings": 8}),
    "mixtral": ("MixtralForCausalLM", {"num_key_value_heads": 2, "num_local_experts": 4, "output_router_logits": True}),
}


def model_of(kind, layers=2, **settings):
    name, own = KINDS[kind]
    torch.manual_seed(0)
    # With the usual small weights, the loss is ln(32) whatever the layers do.
    config = transformers.AutoConfig.for_model(
        kind, **SIZES, **own, num_hidden_layers=layers, initializer_range=0.3, **settings
    )
    return getattr(transformers, name)(config).eval()


def batch(side="right"):
    ids, mask = torch.randint(1, 32, (2, 6)), torch.tensor([[1] * 6, [1, 1, 1, 1, 0, 0]])
    mask = mask if side == "right" else mask.flip(1)
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def results(model, inputs, folder, adapters):
    import_model(model, inputs, folder / "model.yaml")
    (case,), record = load_cases(folder / "model.yaml"), KnownDifferences.load()
    return {each.name: record.classify(judge(case, each), case, each) for each in map(load_adapter, adapters)}


def test_mixtral_keeps_its_loss(tmp_path):
    model, inputs = model_of("mixtral", layers=1), batch()
    result = results(model, inputs, tmp_path, ["torch"])["torch"]
    assert result.status == "pass"
    assert result.losses == pytest.approx([model(**inputs).loss.item()], rel=1e-5)


@pytest.mark.nightly
@pytest.mark.parametrize(("attention", "side"), [("eager", "right"), ("sdpa", "right"), ("sdpa", "left")])
@pytest.mark.parametrize("kind", KINDS)
def test_the_case_runs_on_four_adapters(kind, attention, side, tmp_path):
    pytest.importorskip("paddle")
    model, inputs = model_of(kind, attn_implementation=attention), batch(side)
    found = results(model, inputs, tmp_path, ["dygraph", "static", "torch", "paddle"])
    # Paddle's mean over labels counts the ignored ones, so its loss is another.
    assert found.pop("paddle").status == "known"
    for result in found.values():
        assert result.status == "pass"
        assert result.losses == pytest.approx([model(**inputs).loss.item()], rel=1e-5)


@pytest.mark.nightly
@pytest.mark.parametrize("experts", ["eager", "batched_mm"])
def test_other_experts_give_the_same_loss(experts, tmp_path):
    model, inputs = model_of("mixtral", experts_implementation=experts), batch()
    result = results(model, inputs, tmp_path, ["dygraph"])["dygraph"]
    assert result.losses == pytest.approx([model(**inputs).loss.item()], rel=1e-5)
    assert model.config._experts_implementation == experts


@pytest.mark.nightly
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_in_bfloat16_stays_so(kind, tmp_path):
    model, inputs = model_of(kind).bfloat16(), batch()
    result = results(model, inputs, tmp_path, ["torch"])["torch"]
    assert (result.status, load_cases(tmp_path / "model.yaml")[0].dtype) == ("pass", "bfloat16")
    assert result.losses == pytest.approx([model(**inputs).loss.item()], rel=1e-3)
