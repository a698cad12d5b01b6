"""Queries per second on distilgpt2: `explain_generation` beside Captum's stock LLMAttribution.

Both play one game: a 50-token prompt whose absent tokens become the end-of-text token, and the
log-probabilities of a 20-token answer. Captum runs ShapleyValueSampling in its two correct modes:
token by token without its cache, and in one pass. Our time includes the estimator.
Exits with 1 unless we make at least 3 times the queries per second of the uncached mode.
"""

import argparse
import sys
import time

import torch
from captum.attr import LLMAttribution, ShapleyValueSampling, TextTokenInput
from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_gefa import explain_generation

TARGET = 3.0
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


def ours(model, tokenizer, prompt, answer, queries, **absence):
    start = time.perf_counter()
    result = explain_generation(
        model,
        prompt,
        tokenizer,
        answer=answer,
        players="tokens",
        n_samples=queries,
        seed=0,
        **absence,
    )
    return result.n_queries.item() / (time.perf_counter() - start), result.values[0].sum(1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--prompt-tokens", type=int, default=50)
    parser.add_argument("--answer-tokens", type=int, default=20)
    parser.add_argument("--queries", type=int, default=200)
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
    return int(ratios["uncached"] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
