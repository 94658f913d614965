"""Any architecture at a small size, with seeded weights, and inputs that it runs on."""

import contextlib
import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto

TASKS = {
    "SpeechSeq2Seq": "speech to text",
    "CTC": "speech to text",
    "Seq2SeqLM": "text to text",
    "CausalLM": "text generation",
    "ZeroShotImageClassification": "image and text",
    "ObjectDetection": "detection",
    "SemanticSegmentation": "segmentation",
    "DepthEstimation": "depth",
    "ImageClassification": "image classification",
    "AudioClassification": "audio classification",
    "MaskedLM": "text encoder",
    "SequenceClassification": "text encoder",
    "TextEncoding": "text encoder",
    "Image": "image features",
}
"""By auto class. An architecture is tried with the first head that runs."""
_ENCODERS_FIRST = ["MaskedLM", *TASKS]
_MOST_WEIGHTS = 30_000_000
WORDS, _SIDE = 300, 64
_DEPTH = r"(num|n)_((hidden|encoder|decoder)_)?layers?|(en|de)coder_layers"
_SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": WORDS,
    r"(num|n)_((attention|query)_)?heads?|\w*(en|de)coder_(num_)?attention_heads": 4,
    r"num_(key_value|kv)_heads": 4,
    r"(hidden|embedding|projection)_(size|dim)|d_(model|embed)|n_embd|dim|emb_dim": 64,
    r"\w*(intermediate|ffn|inner|ffn_hidden)_(size|dim)(_mlp)?|d_ff|d_inner|n_inner|dff": 96,
    r"(v_)?head_dim|d_kv|d_head|kv_channels": 16,
    r"(kv|q)_lora_rank": 16,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r"(moe_)?(num|n)_((local|routed)_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_(k|top_?k)": 2,
    r"n_groups?|topk_group|mamba_n_groups": 1,
    r"first_k_dense_replace": 0,
    r"sliding_window": 8,
    r"image_size": _SIDE,
    r"num_queries": 10,
}
_ATTEMPTS = (1, ()), (2, ()), (1, ("image_size",)), (1, ("image_size", "hidden_size", "head_dim"))
"""How many layers, and the settings that keep their defaults."""
_UNSET = "vocab_size", "head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts"
_RECOMPUTED = "stage_names", "out_features", "per_layer_config", "qk_head_dim"
_SHALLOW = ("depths", "num_blocks", "num_block_repeats")
_DERIVED = ("layer_types", "mlp_layer_types", "no_rope_layers", "layers_block_type")


def heads(model_type):
    names = dict.fromkeys(_ENCODERS_FIRST if _is_encoder(model_type) else TASKS)
    return [(TASKS[x], _classes(x)[model_type]) for x in names if model_type in _classes(x)]


def model_types():
    return sorted({model_type for auto in TASKS for model_type in _classes(auto)})


def _is_encoder(model_type):
    return model_type in _classes("MaskedLM") and model_type not in _classes("Seq2SeqLM")


def _classes(auto):
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", auto.replace("Seq2Seq", "SeqToSeq")).upper()
    name = name.replace("SPEECH_SEQ_TO_SEQ", "SPEECH_SEQ_2_SEQ").replace("SEQ_LM", "SEQ_CAUSAL_LM")
    return getattr(modeling_auto, f"MODEL_FOR_{name}_MAPPING_NAMES")


def build(model_type):
    """The task and the model, or None if no small copy runs."""
    for task, names in heads(model_type):
        for depth, kept in _ATTEMPTS:
            with contextlib.suppress(Exception):  # a config's own checks raise anything
                kind = getattr(transformers, names if isinstance(names, str) else names[0])
                model = _small(kind, depth, kept)
                first, second = (run(model, feeds(model, batch=2, length=12))[1] for _ in range(2))
                assert (first == second).all()  # one that draws random numbers cannot be compared
                return task, model
    return None


def _small(kind, depth, kept):
    default = kind.config_class()
    config = kind.config_class.from_dict(_shrunk(default.to_dict(), depth, kept))
    with torch.device("meta"):
        if sum(x.numel() for x in kind(config).parameters()) > _MOST_WEIGHTS:
            raise MemoryError
    torch.manual_seed(0)
    model = kind(config).float().eval()
    with torch.no_grad():  # the usual initial weights are too small to show in the output
        for weight in model.parameters():
            if not weight.requires_grad:
                continue  # a table of sines, which need not be saved
            if weight.ndim > 1 and weight.numel():
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight += 0.05 * torch.randn_like(weight)
    return model


def _shrunk(settings, depth, kept):
    kinds = [x for key, x in settings.items() if key in _DERIVED and isinstance(x, list) and x]
    rows = list(zip(*kinds, strict=False))
    layers = [rows.index(row) for row in dict.fromkeys(rows)]  # one of each kind
    if "depths" not in settings:
        depth = max(depth, len(settings.get("out_indices") or ()))
    small = {}
    for key, value in settings.items():
        sizes = (size for keys, size in _SIZES.items() if re.fullmatch(keys, str(key)))
        if key in _RECOMPUTED or (key == "head_dim" and "qk_rope_head_dim" in settings):
            continue  # the config derives them
        if isinstance(value, dict):
            value = _shrunk(value, depth, kept)
        elif key in _DERIVED and isinstance(value, list) and value:
            value = [value[index] for index in layers]
        elif key == "num_hidden_layers" and layers:
            value = len(layers)
        elif type(value) is int and re.fullmatch(_DEPTH, str(key)):
            value = min(value, depth)
        elif key in _UNSET and value is None:
            value = next(sizes)
        elif key == "out_indices" and value and "depths" not in settings:
            value = list(range(1, len(value) + 1))
        elif key in _SHALLOW and isinstance(value, list | tuple):
            value = [min(count, depth) if isinstance(count, int) else count for count in value]
        elif type(value) is int and str(key).endswith(("token_id", "token_index")):
            value = value if value < WORDS else WORDS - 1 - value % 20
        elif type(value) is int and value > 0 and key not in kept:
            value = min(value, next(sizes, value))
        small[key] = value
    return small


def feeds(model, batch, length):
    """By the model's main input. The last text is padded."""
    config, random = model.config, torch.Generator().manual_seed(batch)
    text = config.get_text_config()
    takes = inspect.signature(model.forward).parameters
    main, given = model.main_input_name, {}
    is_pair = "input_ids" in takes and "pixel_values" in takes and not model.can_generate()
    if main == "input_ids" or is_pair:
        ids = torch.randint(
            5,
            min(getattr(text, "vocab_size", WORDS), WORDS - 30),
            (batch, length),
            generator=random,
        )
        mask = torch.ones_like(ids)
        mask[-1, -2:] = 0
        if isinstance(end := getattr(text, "eos_token_id", None), int):
            ids[ids == end] = 4
            ids[torch.arange(batch), mask.sum(1) - 1] = end
        given |= {"input_ids": ids, "attention_mask": mask}
    if main == "pixel_values" or is_pair:
        vision = getattr(config, "vision_config", None) or config
        backbone = getattr(config, "backbone_config", None)
        side = getattr(vision, "image_size", None) or getattr(backbone, "image_size", 2 * _SIDE)
        size = (side, side) if isinstance(side, int) else side
        shape = batch, getattr(vision, "num_channels", 3), *size
        given["pixel_values"] = torch.randn(shape, generator=random)
    if main in ("input_values", "input_features"):
        given[main] = torch.randn(batch, *_sound(config, length), generator=random)
    if "decoder_input_ids" in takes and model.can_generate():
        given["decoder_input_ids"] = torch.randint(5, 30, (batch, length // 2), generator=random)
    return {name: x for name, x in given.items() if name in takes}


def _sound(config, length):
    if hasattr(config, "max_source_positions") and hasattr(config, "num_mel_bins"):
        return config.num_mel_bins, 2 * config.max_source_positions
    holder = getattr(config, "encoder_config", config)
    for name in "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim":
        if bins := getattr(holder, name, None):
            return getattr(config, "max_length", None) or 8 * length, bins
    return [500 * length]


def run(model, inputs):
    """The name and value of its first output."""
    with torch.no_grad():
        name, value = next(iter(model(**inputs).items()))
    assert value.isfinite().all() and value.any()
    return name, value.numpy()
