"""Which words of a prompt lead GPT-2 to each token of its continuation."""

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_gefa import explain_generation

MODEL = "openai-community/gpt2"
PROMPT = "Maria was born in Spain and now lives in Japan, so she speaks"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--answer", default=" Spanish and Japanese")
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("output/gpt2_continuation.png"))
    args = parser.parse_args(argv)

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    result = explain_generation(
        model, args.prompt, tokenizer, answer=args.answer, n_samples=args.queries, seed=0
    )
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
