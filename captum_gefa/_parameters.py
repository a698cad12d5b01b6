"""The descriptions of the parameters that several calls take, for `documented`."""

ESTIMATOR = """
model : callable
    A torch module or a function of a batch of rows, or a scikit-learn, XGBoost or LightGBM
    estimator. Of an estimator, the first that it has of `predict_proba`, `decision_function`,
    `score_samples` and `predict` is explained; pass a bound method to choose. It answers with a
    number or a row of outputs for each row, as a tensor, an array or a list, or in the `logits`
    of a dict or an object. Torch modules run in evaluation mode, and are left as they were.
value : callable
    The game. It maps an (n, n_players) bool tensor, True for a player that is present, to (n,)
    or (n, outputs) numbers, as a tensor or an array.
n_players : int
    The number of players: the features, or whatever else shares the credit.
n_samples : int, optional
    The most queries (rows sent to the model) for each example, those with no player, with all
    and for checks included; at least 2. The default is 20 per player, or 25 times as many with
    `precision` or `top_k`. A budget of `2**players` gives exact values.
seed : int, optional
    Fixes which coalitions are drawn, at any batch size. By default it is drawn from torch's
    global generator, so `torch.manual_seed` also fixes the result.
stochastic : bool, optional
    Whether the model may answer the same query differently. Its noise then enters the standard
    errors. By default a few repeated queries tell, if the budget allows them; say True for a
    model that varies only now and then. With True, torch modules keep their mode, so dropout
    can stay on.
batch_size : int or "auto", default "auto"
    The most rows in one call of the model. "auto" suits the size of a row and the device.
device : torch.device or str, default "cpu"
    Where the masks are made and the estimate is computed.
player_names : sequence of str, optional
    A name for each player, for tables and plots. By default their numbers.
control_variate : {"auto", "none", "size", "linear", "learned"}, default "auto"
    What is fitted to the queries to lower the error: nothing, a function of the coalition's
    size (the GEFA paper's), that and a term per player, or a Gaussian process. The first three
    are unbiased. "auto" learns where that is cheap beside the model, and otherwise fits a
    linear one and shrinks values that are mostly noise. Ask for "learned" if queries are costly
    and the model is no torch module, such as a service.
sampling : {"stratified", "bernoulli"}, default "stratified"
    How coalitions are drawn. "bernoulli" is the GEFA paper's literal estimator: its values do
    not add up exactly, and it takes neither "linear" nor "learned" as `control_variate`.
precision : float, optional
    Stop each example once its largest standard error is below this share of its largest
    absolute value, such as 0.05. The budget is then a cap, and the Result's `converged` is
    False where it was hit. By default there is no such goal.
top_k : int, optional
    Stop each example once the set of this many leading players is certain at 95%; the Result's
    `top(k)` lists them. A near tie runs to the cap. With `precision`, both must hold. By
    default there is no such goal.
top_by : {"magnitude", "positive", "negative"}, default "magnitude"
    Who leads for `top_k`: the largest absolute values, the highest values, or the lowest.
interactions : bool, default False
    Also estimate how each pair of players acts together, as the Result's `interactions`. It
    costs no query and changes no value, but pairs need a larger budget to be accurate.
resume : Result, optional
    An earlier Result of this call, or the `partial_result` of the exception that interrupted
    it. The budget is the new total, and only new queries are paid for, besides a few that are
    asked again. A changed model, input or seed is refused. By default it starts anew.
checkpoint : path, optional
    A file that the queries go to as they are answered. After a crash the same call goes on from
    it, and `Result.load` opens it at any time. By default nothing is written.
dry_run : bool, default False
    Ask the model nothing, and return a `Cost` instead: the most queries, model rows and tokens
    that the call would spend.
show_progress : bool, optional
    True shows a progress bar at once, and False never. By default it appears after two seconds,
    on a terminal or in a notebook.
"""

CAPTUM = """
forward_func : callable
    The model, called as `forward_func(*inputs, *additional_forward_args)`. It returns a number
    or a row of outputs for each row of input. One number for the whole batch is explained as a
    single example. Torch modules run in evaluation mode, and are left as they were.
inputs : Tensor or tuple of Tensor
    The examples, batch first. Masking and estimation run on their device.
baselines : number, Tensor, array or a tuple of them, optional
    What an absent feature is set to, broadcast to the input; one number may serve several
    inputs. Zero by default.
target : int, tuple, list or Tensor, optional
    The output to explain: an index or a tuple of indices for all examples, or a list or 1-D
    tensor with one for each. By default every output, from one set of queries.
additional_forward_args : object or tuple, optional
    Passed to the model after the inputs. A tensor is repeated with the batch along its first
    axis; one with a single row, and any other object, passes unchanged. None by default.
feature_mask : Tensor or tuple of Tensor, optional
    An integer group id for each element, broadcast to the input. The elements with one id are
    one player, also across inputs. By default every element is a player.
perturbations_per_eval : int or "auto", optional
    Copies of the batch in one call of the model. "auto", the default, suits the device, and
    sends one copy if the model refuses or mixes several, or if the budget is too small to test
    that.
background : Tensor or tuple of Tensor, optional
    Reference rows, each shaped like an example, to average over in place of `baselines`. Their
    own outputs are asked outside `n_samples`. By default `baselines` is used.
frozen : bool Tensor or tuple of them, optional
    True for elements that are always present, belong to no player and get 0; broadcast to the
    input. None by default.
"""

#: Of the functions that explain a text or an image.
ONE_CALL = """
n_samples : int, optional
    The most queries (rows sent to the model) for each example. By default it stops once the
    squared standard errors sum to 5% of the squared values, or at a cap: 20 per player up to
    512, and from 128 players on 4 per player up to 1,024. `top_k` has 4 times that cap, and
    `precision` 500 per player.
ranking : bool, default False
    Instead of Shapley values, give the order of deletion that lowers one `target` fastest:
    delete from the highest score down. Such scores have no standard error. The default budget
    is then 20 queries per player up to 1,024, or 4 per player if that is more.
absence : {"remove", "mask", "zero"}, default "remove"
    An absent player's tokens are deleted, become `mask_token`, or get a zero embedding, which
    needs a local model and its tokenizer. The three have different Shapley values.
mask_token : str, optional
    What `absence="mask"` puts in. By default the tokenizer's own, if it has one.
"""
