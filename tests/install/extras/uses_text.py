from transformers import pipeline

from captum_gefa import explain_text

classifier = pipeline(model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")
assert explain_text(classifier, "a wonderful film", target="POSITIVE").values[0].argmax() == 1
