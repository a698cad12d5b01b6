"""Which words of a chat SmolLM2-135M-Instruct bases its own answer on."""

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_gefa import explain_generation

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "Answer briefly."


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--question", default="Which city is the capital of Italy?")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("output/smollm2_chat.png"))
    args = parser.parse_args(argv)

    # The checkpoint's own bfloat16 is very slow on many CPUs.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": args.question}]
    result = explain_generation(
        model, chat, tokenizer, max_new_tokens=8, n_samples=args.queries, seed=0
    )
    print("Answer:", "".join(result.output_names[1:]))
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
