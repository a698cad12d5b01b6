"""Which retrieved document Flan-T5, an encoder-decoder, takes its answer from."""

import argparse
from pathlib import Path

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from captum_gefa import explain_generation

MODEL = "google/flan-t5-small"
TEMPLATE = "Read the notes and answer the question.\n\n{notes}\n\nQuestion: {question}"
NOTES = [
    "The museum opens at nine and is closed on Mondays.",
    "The ferry to the island leaves from the north pier.",
    "Buses to the airport leave from the market square.",
    "Ferry tickets cost twelve euros.",
]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--question", default="When is the museum closed?")
    parser.add_argument("--queries", type=int, default=16)
    parser.add_argument("--output", type=Path, default=Path("output/flan_t5_documents.png"))
    args = parser.parse_args(argv)

    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    result = explain_generation(
        model,
        TEMPLATE,
        tokenizer,
        fields={"notes": NOTES, "question": args.question},
        players=["notes"],
        n_samples=args.queries,
        seed=0,
    )
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
