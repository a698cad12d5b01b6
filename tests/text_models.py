"""Small real architectures and tokenizers that need no download."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

WORDS = ["the", "film", "was", "not", "good", "bad", "but", "very", "a", "plot", "acting", "is"]
WORDS += ["great", "dull", "it", "i", "like", "who", "paris"]
LIMIT = 256
CHAT = (
    "{% for m in messages %}<|start|>{{ m['role'] }}\n{{ m['content'] | trim }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_UNTYPED = {"model_input_names": ["input_ids", "attention_mask"]}


def wordpiece(limit=LIMIT):
    """As BERT's: [CLS] a [SEP] b [SEP], with token types."""
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*specials, *WORDS, *".,!?好坏", "##s", "##ing", "##ly"]
    core = Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="[UNK]"))
    core.normalizer = normalizers.BertNormalizer()
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_max_length=limit,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **dict(zip(names, specials, strict=True)),
    )


def byte_level(markers=False):
    """As GPT-2's, with a chat template; or, with markers, as RoBERTa's and BART's."""
    pieces = ["<s>", "<pad>", "</s>", "<|start|>", "<|end|>"]
    pieces += sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [("!", ")")]
    merges += [(w[:end], w[end]) for w in ("Ġ" + w for w in WORDS) for end in range(1, len(w))]
    merges = list(dict.fromkeys(merges))
    pieces += [left + right for left, right in merges]
    core = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(pieces[:5])
    if markers:
        core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=CHAT, **_UNTYPED
    )


def unigram():
    """As T5's: a space is a piece, and </s> comes last."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz.,?"]
    pieces += ["▁" + word for word in WORDS]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.decoder = decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>", **_UNTYPED
    )


_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_COMMON = {**_SIZES, "max_position_embeddings": LIMIT, "initializer_range": 0.4}
_ENCODER = {**_COMMON, "intermediate_size": 32}
_MARKS = {"bos_token_id": 0, "eos_token_id": 2}
_BART = {"d_model": 16, "init_std": 0.4, "max_position_embeddings": LIMIT} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
_GEMMA = {**_ENCODER, **_MARKS, "head_dim": 8, "num_key_value_heads": 2, "num_kv_shared_layers": 0}
_GEMMA |= {"hidden_size_per_layer_input": 4, "pad_token_id": 1}
_XLNET = {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32, "initializer_range": 0.4}
ARCHITECTURES = {
    "big_bird": (wordpiece, {**_ENCODER, "sep_token_id": 3}),
    "fnet": (wordpiece, {**_ENCODER, "pad_token_id": 0}),
    "gemma3n_text": (byte_level, {**_GEMMA, "activation_sparsity_pattern": [0.0, 0.0]}),
    "gemma4_text": (byte_level, _GEMMA),
    "xlnet": (wordpiece, {**_XLNET, "pad_token_id": 0}),
    "bert": (wordpiece, _ENCODER),
    "distilbert": (wordpiece, {**_COMMON, "hidden_dim": 32}),
    "convbert": (wordpiece, {**_ENCODER, "embedding_size": 16, "pad_token_id": 0}),
    "electra": (wordpiece, {**_ENCODER, "embedding_size": 16}),
    "xlm-roberta": (lambda: byte_level(True), _ENCODER),
    "roberta": (lambda: byte_level(True), _ENCODER),
    "bart": (lambda: byte_level(True), _BART),
    "gpt2": (byte_level, {**_COMMON, **_MARKS}),
    "llama": (byte_level, {**_ENCODER, **_MARKS, "pad_token_id": 1}),
    "t5": (unigram, {**_T5, "decoder_start_token_id": 0}),
}


def build(auto_class, architecture, **settings):
    make_tokenizer, sizes = ARCHITECTURES[architecture]
    tokenizer = make_tokenizer()
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), **sizes, **settings
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto_class.from_config(config).double().eval(), tokenizer


@cache
def classifier(architecture="bert"):
    labels = {0: "sad", 1: "flat", 2: "glad"}
    return build(transformers.AutoModelForSequenceClassification, architecture, id2label=labels)


@cache
def language_model(architecture="gpt2"):
    if architecture in ("t5", "bart"):
        return build(transformers.AutoModelForSeq2SeqLM, architecture)
    return build(transformers.AutoModelForCausalLM, architecture)


def recorded_calls(model):
    """A list that gains the ids of each call of the model, and the hook to use in a `with`."""
    calls = []

    def record(module, args, kwargs):
        calls.append(args[0] if args else kwargs.get("input_ids"))

    return calls, model.register_forward_pre_hook(record, with_kwargs=True)
