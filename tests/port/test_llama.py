"""Slips inside attention and the loss are placed and named, between frameworks and between attention kernels."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")
pytest.importorskip("transformers")

import torch
import transformers

from harness import assert_parity, check_parity
from harness.port import summary
from support.paddle_llama import Llama, reference, tokens
from support.port_models import only

LOSS = (lambda output: output["loss"],) * 2
nightly = pytest.mark.nightly


def test_llama_ported_to_paddle_agrees():
    assert "transposed" in assert_parity(reference(), Llama(), tokens(), loss=LOSS, strict=True).scope["Weights"]


@pytest.mark.parametrize("attention", ["eager", pytest.param("sdpa", marks=nightly)])
@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ("rotary_base", "1e+04 in the reference and 5e+05 in the port"),
        pytest.param("rotary_layout", "rotary layout", marks=nightly),
        ("key_value_head_order", "key-value heads"),
        pytest.param("attention_scale", "0.5 times", marks=nightly),
        pytest.param("attention_mask", "the reference attends to", marks=nightly),
        pytest.param("causality", "the port's sees later positions", marks=nightly),
        pytest.param("clipping", "clips at -0.5 and 0.5", marks=nightly),
        ("label_shift", "1 earlier"),
        pytest.param("loss_denominator", "18 in the reference and 20 in the port", marks=nightly),
    ],
)
def test_slip_in_the_paddle_port_is_named(attention, slip, words):
    result = check_parity(reference(attention), Llama(slip), tokens(), loss=LOSS)
    assert [finding.variant for finding in result.findings] == [slip], summary(result)
    (finding,) = result.findings
    assert words in finding.cause and "the loss" in finding.message and "the gradients" in finding.message
    assert "paddle_llama.py:" in finding.source and "transformers" in finding.other_source
    assert finding.node.startswith("head" if slip in ("label_shift", "loss_denominator") else "blocks.0.attention.w")


def padded():
    batch = {name: torch.from_numpy(each) for name, each in tokens(3, 12).items()}
    batch["attention_mask"] = torch.ones_like(batch["labels"])
    batch["attention_mask"][1, :4] = batch["attention_mask"][2, 9:] = 0
    batch["labels"][1, :5] = batch["labels"][2, 9:] = -100
    return batch


@nightly
def test_left_padding_is_a_note_and_hides_no_later_slip():
    result = assert_parity(reference(), reference("sdpa"), padded(), loss=LOSS)
    assert any("the loss does not read" in note for note in result.notes)
    assert "own loss" in assert_parity(reference(), reference("sdpa"), padded()).notes[0]
    port = reference("sdpa")
    port.model.layers[1].mlp.act_fn = torch.nn.GELU()
    only(check_parity(reference(), port, padded(), loss=LOSS), "model.layers.1.mlp.act_fn", "forward", "GELU")


def test_scale_far_below_the_rounding_of_bfloat16_is_placed():
    port = reference("sdpa", initializer_range=0.02).bfloat16()
    port.model.layers[1].self_attn.scaling *= 1.0001
    result = check_parity(reference(initializer_range=0.02).bfloat16(), port, padded(), loss=LOSS)
    (finding,) = result.findings
    assert finding.node.startswith("model.layers.1.self_attn") and "1.0001 times" in finding.cause, summary(result)


@nightly
def test_bfloat16_is_the_same_training_until_positions_are_rounded():
    result = assert_parity(reference(), reference().bfloat16(), tokens(1, 400))
    assert "inv_freq" in result.scope["Weights"] and result.scope["Precision"].startswith("float32 in the reference")
    port = reference("sdpa").bfloat16()
    rotary = port.model.rotary_emb

    def coarse(x, position_ids):
        angles = (position_ids[..., None].to(x.dtype) * rotary.inv_freq).repeat(1, 1, 2)
        return angles.cos(), angles.sin()

    rotary.forward = coarse
    for ours in (reference(), reference().bfloat16()):
        finding = only(check_parity(ours, port, tokens(1, 400)), "model.rotary_emb", "forward", "the angles")
        assert finding.check == "precision"


def test_window_that_the_inputs_do_not_reach_is_stated():
    models = [architecture("mistral", "sdpa", sliding_window=size) for size in (None, 32)]
    stated = assert_parity(*models, tokens()).scope["Settings that differ, to no effect on these inputs"]
    assert "sliding_window is not set in the reference and 32 in the port" in stated


SHARED = {"num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = dict.fromkeys("llama qwen2 qwen3 gemma phi3 olmo2 starcoder2".split(), SHARED)
ARCHITECTURES |= {name: {} for name in "phi gpt2 gpt_neox falcon bert roberta".split()}
ARCHITECTURES |= {name: SHARED | {"sliding_window": 5} for name in ("mistral", "gemma3_text")}
ARCHITECTURES |= {"mixtral": SHARED | {"num_local_experts": 4}, "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32}}


def architecture(name, attention, **changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **sizes | ARCHITECTURES[name] | changes)
    kind = transformers.AutoModelForMaskedLM if "bert" in name else transformers.AutoModelForCausalLM
    return kind.from_config(config, attn_implementation=attention).train()


@nightly
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_eager_against_fused_attention(name, precision):
    models = [architecture(name, attention) for attention in ("eager", "sdpa")]
    for model in models:
        if precision == "autocast":
            model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
        else:
            model.to(getattr(torch, precision))
    scope = assert_parity(*models, padded(), loss=LOSS, strict=True).scope
    assert "Without a shadow" not in scope and ("bfloat16" in scope["Precision"]) == (precision != "float32")
