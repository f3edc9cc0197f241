"""Tiny `transformers` models with random weights, each with a batch that gives it a loss."""

import torch
import transformers

_VOCABULARY, _TOKENS, _PIXELS = 64, 12, 32
_ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
_TEXT = _ENCODER | {"vocab_size": _VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GROUPED = _TEXT | {"num_key_value_heads": 2, "head_dim": 8}
_EXPERTS = _GROUPED | {"num_experts_per_tok": 2, "output_router_logits": True}
_VISION = _ENCODER | {"image_size": _PIXELS, "patch_size": 8}
_SPEECH = _TEXT | {
    "conv_dim": (16, 16),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_length": 2,
    "layerdrop": 0.0,
}
_TWO_HALVES = {"vocab_size": _VOCABULARY, "d_model": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
}
_T5 = {"vocab_size": _VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}


def _labels():
    return torch.randint(3, _VOCABULARY, (2, _TOKENS))


def _text():
    """The second row is padded."""
    ids, mask = _labels(), torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS - 3]])
    return {"input_ids": ids * mask, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def _left_padded():
    return {name: each.flip(1) for name, each in _text().items()}


def _images():
    return {"pixel_values": torch.randn(2, 3, _PIXELS, _PIXELS), "labels": torch.tensor([0, 1])}


def _maps():
    return _images() | {"labels": torch.randint(2, (2, _PIXELS, _PIXELS))}


def _captions():
    return {"pixel_values": _images()["pixel_values"], "input_ids": _labels(), "return_loss": True}


def _waves():
    return {"input_values": torch.randn(2, 400), "labels": _labels()}


def _spectra():
    return {"input_features": torch.randn(2, 8, 24), "labels": _labels()}


ARCHITECTURES = {
    "GPT2LMHeadModel": (_text, {"vocab_size": _VOCABULARY, "n_embd": 32, "n_layer": 1, "n_head": 4}),
    "LlamaForCausalLM": (_left_padded, _GROUPED),
    "MistralForCausalLM": (_text, _GROUPED | {"sliding_window": 4}),
    "Qwen3ForCausalLM": (_text, _GROUPED),
    "Gemma2ForCausalLM": (_left_padded, _GROUPED | {"attn_implementation": "eager"}),
    "Phi3ForCausalLM": (_text, _TEXT),
    "GPTNeoXForCausalLM": (_text, _TEXT),
    "OPTForCausalLM": (_text, _TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32}),
    "BloomForCausalLM": (_left_padded, {"vocab_size": _VOCABULARY, "hidden_size": 32, "n_layer": 1, "n_head": 4}),
    "FalconForCausalLM": (_text, _TEXT),
    "MambaForCausalLM": (_text, _TEXT | {"state_size": 4}),
    "BertForMaskedLM": (_text, _TEXT),
    "RobertaForMaskedLM": (_text, _TEXT),
    "AlbertForMaskedLM": (_text, _TEXT | {"embedding_size": 16}),
    "DebertaV2ForMaskedLM": (_text, _TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "ModernBertForMaskedLM": (_text, _TEXT | {"cls_token_id": 1, "sep_token_id": 2}),
    "T5ForConditionalGeneration": (_text, _T5 | {"decoder_start_token_id": 0}),
    "BartForConditionalGeneration": (_text, _TWO_HALVES),
    "MixtralForCausalLM": (_text, _EXPERTS | {"num_local_experts": 4}),
    "Qwen2MoeForCausalLM": (
        _text,
        _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    ),
    "OlmoeForCausalLM": (_text, _EXPERTS | {"num_experts": 4, "experts_implementation": "eager"}),
    "GptOssForCausalLM": (_text, _EXPERTS | {"num_local_experts": 4}),
    "DeepseekV3ForCausalLM": (
        _text,
        _TEXT
        | {"num_key_value_heads": 4, "first_k_dense_replace": 0, "moe_intermediate_size": 16, "n_routed_experts": 8}
        | {"n_group": 2, "topk_group": 1, "num_experts_per_tok": 2, "kv_lora_rank": 8, "q_lora_rank": 8}
        | {"qk_rope_head_dim": 4, "qk_nope_head_dim": 4, "v_head_dim": 8},
    ),
    "ViTForImageClassification": (_images, _VISION),
    "Dinov2ForImageClassification": (_images, _VISION | {"image_size": 48}),
    "SwinForImageClassification": (
        _images,
        {"image_size": _PIXELS, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    ),
    "ResNetForImageClassification": (_images, {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}),
    "ConvNextV2ForImageClassification": (_images, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}),
    "PoolFormerForImageClassification": (_images, {"hidden_sizes": [8] * 4, "depths": [1] * 4}),
    "SegformerForSemanticSegmentation": (
        _maps,
        {"num_encoder_blocks": 2, "depths": [1, 1], "hidden_sizes": [8, 16], "decoder_hidden_size": 8},
    ),
    "CLIPModel": (_captions, {"text_config": _TEXT, "vision_config": _VISION, "projection_dim": 16}),
    "Wav2Vec2ForCTC": (_waves, _SPEECH),
    "WavLMForCTC": (_waves, _SPEECH),
    "WhisperForConditionalGeneration": (
        _spectra,
        _TWO_HALVES | {"num_mel_bins": 8, "max_source_positions": 12, "decoder_start_token_id": 1},
    ),
}


def built(name):
    """The model, in train mode, and its batch."""
    transformers.set_seed(0)
    (batch, settings), model = ARCHITECTURES[name], getattr(transformers, name)
    return model(model.config_class(**settings)).train(), batch()


def step(model, batch, autocast=False, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    with torch.autocast("cpu", enabled=autocast):
        loss = model(**batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
