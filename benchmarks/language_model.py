"""Queries per second on distilgpt2: `explain_generation` beside Captum's stock LLMAttribution.

Both play one game: a 50-token prompt whose absent tokens become the end-of-text token, and the
log-probabilities of a 20-token answer. Captum runs ShapleyValueSampling in its two correct modes:
token by token without its cache, and in one pass. Our time includes the estimator.
Then the prompt follows a long system prompt, beside bare forward passes over all of it.
Exits with 1 unless we make 3 times the queries per second of the uncached mode, and 4 times those
of the bare passes.
"""

import argparse
import sys
import time

import torch
from captum.attr import LLMAttribution, ShapleyValueSampling, TextTokenInput
from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_gefa import explain_generation

TARGET, PREFIX_TARGET = 3.0, 4.0
RULE = "Answer from the notes alone, keep it short, and say so when they do not tell. "
STORY = (
    "The old lighthouse stood at the end of a narrow road, far from the last houses of the town. "
    "Every evening its keeper climbed the stairs, cleaned the great lamp and looked out over the "
    "sea, where the fishing boats were coming home. One night in late autumn a storm rose from the "
    "west, and he saw a small light moving slowly towards the rocks below the tower."
)
MODES = {
    "uncached": {"use_cached_outputs": False},
    "one pass": {"use_cached_outputs": False, "forward_in_tokens": False},
}


def stock(model, tokenizer, prompt, answer, mode):
    """Queries per second over one permutation, and the sum of each output's values."""
    calls = []
    tokens = TextTokenInput(prompt, tokenizer, baselines=tokenizer.eos_token_id)
    explainer = LLMAttribution(ShapleyValueSampling(model), tokenizer)
    forward = explainer.attr_method.forward_func
    explainer.attr_method.forward_func = lambda *args: calls.append(1) or forward(*args)
    start = time.perf_counter()
    with torch.no_grad():
        result = explainer.attribute(tokens, answer, n_samples=1, **MODES[mode])
    rate = len(calls) / (time.perf_counter() - start)
    return rate, torch.cat([result.seq_attr[None], result.token_attr]).sum(1)


def ours(model, tokenizer, prompt, answer, queries, **options):
    start = time.perf_counter()
    result = explain_generation(
        model,
        prompt,
        tokenizer,
        answer=answer,
        players="tokens",
        n_samples=queries,
        seed=0,
        **options,
    )
    return result.n_queries.item() / (time.perf_counter() - start), result.values[0].sum(1)


def bare(model, ids, passes=8):
    """Queries per second without a shared prefix, and without the output layer."""
    start = time.perf_counter()
    with torch.no_grad():
        for _ in range(passes):
            model.base_model(ids[None], use_cache=False)
    return passes / (time.perf_counter() - start)


def behind_system_prompt(model, tokenizer, prompt, answer, args):
    """Our queries per second over those of bare passes."""
    system = tokenizer.decode(tokenizer.encode(RULE * 100, verbose=False)[: args.system_tokens])
    rate, _ = ours(
        model, tokenizer, system + "\n{text}", answer, args.queries, fields={"text": prompt}
    )
    ids = tokenizer(f"{system}\n{prompt}", return_tensors="pt").input_ids[0]
    their_rate = bare(model, torch.cat([ids, answer]))
    print(
        f"behind {args.system_tokens} tokens of system prompt: {rate:.2f} queries/s, "
        f"and {their_rate:.2f} for bare passes; ours is {rate / their_rate:.1f} times"
    )
    return rate / their_rate


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--prompt-tokens", type=int, default=50)
    parser.add_argument("--answer-tokens", type=int, default=20)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--system-tokens", type=int, default=800)
    args = parser.parse_args(argv)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)
    ids = tokenizer(STORY, return_tensors="pt").input_ids[0]
    if args.prompt_tokens + args.answer_tokens > len(ids):
        parser.error(f"the prompt and the answer can have {len(ids)} tokens together")
    answer = ids[args.prompt_tokens :][: args.answer_tokens]
    game = (model, tokenizer, tokenizer.decode(ids[: args.prompt_tokens]), answer)

    ours(*game, queries=2)  # loads the weights into memory
    rate, sums = ours(*game, args.queries, absence="mask", mask_token=tokenizer.eos_token)
    print(f"explain_generation: {rate:.2f} queries/s")
    ratios = {}
    for mode in MODES:
        their_rate, their_sums = stock(*game, mode)
        torch.testing.assert_close(sums.float(), their_sums, atol=1e-2, rtol=0)
        ratios[mode] = rate / their_rate
        print(
            f"LLMAttribution, {mode}: {their_rate:.2f} queries/s; ours is {ratios[mode]:.1f} times"
        )
    print(
        f"explain_generation, removing tokens instead: {ours(*game, args.queries)[0]:.2f} queries/s"
    )
    prefix_ratio = behind_system_prompt(*game, args)
    return int(ratios["uncached"] < TARGET or prefix_ratio < PREFIX_TARGET)


if __name__ == "__main__":
    sys.exit(main())
