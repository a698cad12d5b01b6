"""Which words make DistilBERT, fine-tuned on SST-2, call a review positive."""

import argparse
from pathlib import Path

from transformers import AutoModelForSequenceClassification, AutoTokenizer

from captum_gefa import explain_text

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEW = "The plot is thin and predictable, but the acting is wonderful and I was never bored."


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", default=REVIEW)
    parser.add_argument("--queries", type=int, default=400)
    parser.add_argument("--output", type=Path, default=Path("output/distilbert_sentiment.png"))
    args = parser.parse_args(argv)

    model = AutoModelForSequenceClassification.from_pretrained(MODEL)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    result = explain_text(
        model, args.text, tokenizer, target="POSITIVE", n_samples=args.queries, seed=0
    )
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
