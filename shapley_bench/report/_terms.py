"""The words of the report, defined."""

from shapley_bench.report._view import View

_GENERAL = {
    "Player": "What gets a value: a table's feature, an image's patch or a text's token.",
    "Coalition": "A set of players that are kept, while the others are masked.",
    "Query": "One row that is sent to the model. A gradient pass counts as one.",
    "Budget": "The most coalitions that an explainer may try for one input, per player. Against "
    "a background of several rows, a coalition takes a query for each.",
    "Ground truth": "The Shapley values that each explainer's values are compared with.",
    "Seed": "One repeat of every explainer, with other random numbers.",
    "Interval": "The 95% interval of a mean over inputs and seeds. Where two overlap, their order "
    "may be chance, although one explainer can still be better on every input.",
    "Tied": "The scores are the same to the digits shown, or the values are all exact.",
    "Half the time": "At most half the time of each explainer in the first two picks, for all "
    "inputs of this run and with training.",
}
METRICS = {
    "l1": "The sum of the absolute differences from the ground truth.",
    "l2": "The Euclidean distance from the ground truth.",
    "kendall": "How well the players' order agrees with the ground truth's, from -1 to 1.",
    "p": "L2 on a logarithmic scale: 1 at the least L2 on this dataset, at any budget, and 0 at "
    "or above the L2 of giving every player zero.",
    "naopc": "The mean relative drop in the class's probability as players are removed, the "
    "highest value first.",
    "inclusion_auc": "How often the predicted class stays when only the top players are kept.",
    "exclusion_auc": "How often the predicted class stays when the top players are removed.",
    "time": "The time to explain one input, without training.",
    "queries": "The queries to explain one input, without training.",
    "train_time": "The time to train the explainer once.",
    "train_queries": "The queries to train the explainer once.",
}


def terms(view: View) -> list[tuple[str, str]]:
    """The general ones, then this dataset's columns."""
    own = [(c.label, METRICS.get(c.name, "A metric of your own.")) for c in view.columns]
    return [*_GENERAL.items(), *own]
