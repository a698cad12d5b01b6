"""CLIP and SigLIP with random weights, small enough to enumerate."""

import json
import string
import tempfile
from pathlib import Path

import torch
import transformers

_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def _tokenizer(tokens):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        Path(folder, "merges.txt").write_text("#version: 0.2\n")
        return transformers.AutoTokenizer.from_pretrained(folder, tokenizer_type="clip")


def small_clip(family="CLIP"):
    """A model and its processor. Each letter is a token, and images are 16 pixels wide."""
    characters = string.ascii_lowercase + ".,"
    tokens = [*characters, *(f"{c}</w>" for c in characters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = _tokenizer(tokens)
    ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    config = getattr(transformers, f"{family}Config")(
        text_config={"vocab_size": len(tokens), "max_position_embeddings": 40, **ids, **_TOWER},
        vision_config={"image_size": 16, "patch_size": 4, **_TOWER},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config).eval()
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    return model, transformers.CLIPProcessor(image_processor=images, tokenizer=tokenizer)
