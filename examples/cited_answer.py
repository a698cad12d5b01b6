"""From documents to a cited answer: a small chat model answers, and each sentence gets sources."""

import argparse
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from captum_gefa import explain_generation

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [
    {"role": "system", "content": "Answer from the notes, in two short sentences."},
    {"role": "user", "content": "{notes}\n\n{question}"},
]
NOTES = [
    {"title": "Museum", "text": "The museum shows old maps. It is closed on Mondays."},
    {"title": "Buses", "text": "Buses to the airport run every hour."},
    {
        "title": "Ferry",
        "text": "The ferry leaves from the north pier. A ticket costs twelve euros.",
    },
]
QUESTION = "Where does the ferry leave from, and what does a ticket cost?"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--question", default=QUESTION)
    parser.add_argument("--queries", type=int)
    parser.add_argument("--output", type=Path, default=Path("output/cited_answer.html"))
    args = parser.parse_args(argv)

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    result = explain_generation(
        model,
        CHAT,
        tokenizer,
        fields={"notes": NOTES, "question": args.question},
        players="sentences",
        outputs="sentences",
        n_samples=args.queries,
        seed=0,
    )
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text('<meta charset="utf-8">' + result._repr_html_(), "utf-8")
    print(f"\nWrote {args.output}, with the sources highlighted in the prompt")


if __name__ == "__main__":
    main()
