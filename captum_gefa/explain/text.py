"""Explaining a model of text in one call."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR, ONE_CALL
from captum_gefa.explain.budget import waitable
from captum_gefa.explain.ranking import run_type
from captum_gefa.games.text.classifier import ClassifierGame
from captum_gefa.games.text.function import FunctionGame
from captum_gefa.games.text.players import Players, check_text
from captum_gefa.games.text.token_models import TokenModel, check_absence
from captum_gefa.games.text.tokens import tokenize
from captum_gefa.keywords import SeededOptions, read_options, spelt_out
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.findings import FINDINGS
from captum_gefa.models.pipelines import ENTITIES, IMAGE, TEXT, Pipeline
from captum_gefa.result import Result
from captum_gefa.solve import solve


@documented(ONE_CALL, ESTIMATOR)
@spelt_out
def explain_text(
    model: Callable[..., Any],
    text: str | Sequence[str],
    tokenizer: Any = None,
    *,
    text_pair: str | Sequence[str] | None = None,
    players: Players | Sequence[Players] = "words",
    absence: str = "remove",
    mask_token: str | None = None,
    target: int | str | Sequence[int | str] | None = None,
    output_names: Sequence[str] | None = None,
    scale: str | None = None,
    truncation: bool = False,
    ranking: bool = False,
    n_samples: int | None = None,
    batch_size: int | str = "auto",
    stochastic: bool | None = None,
    **options: Unpack[SeededOptions],
) -> Result:
    r"""Estimate how much each word, token, sentence or span of a text adds to a model's score.

    Parameters
    ----------
    model : callable
        With `tokenizer`, a Hugging Face classifier or any model from token ids to logits. Without,
        an estimator or a function from a list of strings (of pairs, with `text_pair`) to a score or
        a row of scores for each. Or a Hugging Face pipeline for:

        - text classification: each label's score;
        - zero-shot classification, built with `candidate_labels=`: each topic's score;
        - question answering (transformers 4), with the context as `text_pair`: the score of its
          answer to the whole input;
        - token classification: the score of each entity of the whole text. For several texts, name
          a `target` for each;
        - feature extraction: the cosine similarity of the mean token vector to the whole text's.
    text : str or list of str
        One text or several, of any lengths.
    tokenizer : Hugging Face tokenizer, optional
        For a model of token ids. Special tokens and padding are never players. Without one, the
        model gets strings; a pipeline brings its own.
    text_pair : str or list of str, optional
        Each text's second sentence, which holds players too. None by default.
    players : {"words", "tokens", "sentences"} or list of (start, end), default "words"
        What gets a value. Numbers, punctuation marks and emoji count as words, and so does each
        character of a script without spaces. Words that share a token become one player. Spans
        count characters, for a pair in `text + "\n" + text_pair`, and what they leave out always
        stays. For several texts, give a list of spans for each.
    target : int, str or list of them, optional
        The output to explain, by position or label, for all texts or for each. By default all.
    output_names : list of str, optional
        A label for each of the model's outputs. By default the model's own, if it has any.
    scale : {"probability", "log_probability", "logit"}, optional
        What is explained of a model of token ids. By default what a pipeline reports; otherwise the
        softmax, the sigmoid of a lone logit or a multi-label model, or a regression's output.
    truncation : bool, default False
        For a model of token ids: explain only the tokens that fit it. Otherwise a longer text is an
        error.
    batch_size : int or "auto", default "auto"
        The most texts in one call of the model. "auto" goes by their tokens, and sends a function
        of strings at most 64.

    Returns
    -------
    Result
        `values` and `std_error` are (texts, [outputs,] players), padded with zeros; `result[i]` is
        one text, unpadded. `player_names` holds the players' texts, and `plot()` colours the text.

    Examples
    --------
    >>> from captum_gefa import explain_text
    >>> def model(texts):
    ...     return [float("good" in text) for text in texts]
    >>> explain_text(model, "a good film").top(1).names
    [['good']]
    """
    settings, resume = read_options(n_samples, **options)
    pipeline = Pipeline.of(model)
    texts, pairs = _texts(text, text_pair)
    cuts = _players_of_each(players, len(texts), isinstance(text, str))
    names = ["text"] if isinstance(text, str) else [f"text {i}" for i in range(len(texts))]
    examples = list(zip(names, texts, pairs, cuts, _targets(target, len(texts)), strict=True))
    if not isinstance(truncation, bool):
        raise TypeError(f"truncation must be True or False, not {truncation!r}")
    problem, limit, labels = None, None, _labels(output_names)
    if pipeline and pipeline.kind == TEXT and pipeline.reads_plainly:
        model, tokenizer = pipeline.network, tokenizer or pipeline.source.tokenizer
        problem, limit = pipeline.problem_type, pipeline.cut_length
        truncation = truncation or limit is not None
    if tokenizer is None or (pipeline and not problem):
        mask_token = _check_function(model, pipeline, absence, mask_token, scale, truncation)
        models = _string_models(model, pipeline, examples, stochastic)
        shared: dict[str, Any] = {"mask_token": mask_token, "batch_size": batch_size}
        shared["assumptions"] = Assumptions(models[0])
        shared["output_names"] = labels
        functions = [
            FunctionGame(own, first, second, cut, target=label, name=name, **shared)
            for own, (name, first, second, cut, label) in zip(models, examples, strict=True)
        ]
        return solve(functions, waitable(settings, ranking), resume, run_type(ranking))
    token_model = TokenModel(model, tokenizer, absence, mask_token, stochastic)
    limit = min(filter(None, (limit, token_model.limit)), default=None)
    games = []
    for name, first, second, cut, label in examples:
        tokens = tokenize(
            tokenizer, first, cut, pair=second, limit=limit, truncation=truncation, name=name
        )
        games.append(
            ClassifierGame(token_model, tokens, label, scale, batch_size, name, problem, labels)
        )
    if ranking is True and len(games[0].labels.shown or ()) > 1:
        raise ValueError(f"ranking=True needs a target, one of {games[0].labels.names!r:.200}")
    return solve(games, waitable(settings, ranking), resume, run_type(ranking))


def _string_models(
    model: Any, pipeline: Pipeline | None, examples: list[Any], stochastic: bool | None
) -> list[Model]:
    """One for each text: the same one, unless what it scores depends on the text."""
    if pipeline is None or pipeline.kind not in FINDINGS:
        if pipeline and pipeline.kind == IMAGE:
            raise pipeline.refusal()
        return [Model(model, stochastic)] * len(examples)
    if pipeline.kind == ENTITIES and len(examples) > 1 and examples[0][-1] is None:
        raise ValueError("target: texts differ in their entities, so name one for each text")
    wholes = [text if pair is None else (text, pair) for _, text, pair, *_ in examples]
    return [Model(FINDINGS[pipeline.kind](pipeline, whole), stochastic) for whole in wholes]


def _check_function(
    model: Any,
    pipeline: Pipeline | None,
    absence: str,
    mask_token: str | None,
    scale: str | None,
    truncation: bool,
) -> str | None:
    """Refuse what only a model of token ids can do, and return the mask token."""
    if hasattr(model, "get_input_embeddings"):
        raise ValueError("model reads token ids, so it needs its tokenizer: pass tokenizer=")
    check_absence(absence, mask_token)
    unusable = {"absence='zero'": absence == "zero", "scale": scale, "truncation": truncation}
    for name, is_given in unusable.items():
        if is_given:
            raise ValueError(f"{name} needs a model of token ids and its tokenizer")
    if absence == "mask" and pipeline:
        mask_token = mask_token or getattr(pipeline.source.tokenizer, "mask_token", None)
    if absence == "mask" and not mask_token:
        raise ValueError("absence='mask' needs mask_token, the string that replaces a player")
    return mask_token


def _labels(names: Any) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"output_names must be a list of strings, not {names!r:.80}")
    labels = _strings("output_names", names)
    if len(set(labels)) < len(labels):
        raise ValueError(f"output_names must differ from each other: {labels!r:.200}")
    return labels


def _texts(text: Any, pair: Any) -> tuple[list[str], list[Any]]:
    texts = _strings("text", text)
    pairs: list[Any] = [None] * len(texts) if pair is None else _strings("text_pair", pair)
    if len(pairs) != len(texts):
        raise ValueError(f"text_pair has {len(pairs)} texts and text has {len(texts)}")
    return texts, pairs


def _strings(name: str, value: Any) -> list[str]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        check_text(name, value)
        return [str(value)]
    strings = list(value)
    if not strings:
        raise ValueError(f"{name} is an empty list; give at least one string")
    for number, string in enumerate(strings):
        if isinstance(string, tuple | list):
            raise TypeError(f"{name} {number} must be a string; give second sentences as text_pair")
        check_text(f"{name} {number}", string)
    return list(map(str, strings))


def _players_of_each(players: Any, n_texts: int, single: bool) -> list[Any]:
    if single or isinstance(players, str) or not isinstance(players, Iterable):
        return [players] * n_texts
    each = list(players)
    if len(each) != n_texts:
        raise ValueError(f"players needs one list of spans for each of the {n_texts} texts")
    return each


def _targets(target: Any, n_texts: int) -> list[Any]:
    target = target.tolist() if hasattr(target, "tolist") else target
    if not isinstance(target, list | tuple):
        return [target] * n_texts
    if len(target) != n_texts or None in target:
        raise ValueError(
            f"target needs one entry for each of the {n_texts} texts, not {target!r:.80}"
        )
    return list(target)
