"""The descriptions of the parameters that several calls take, for `documented`."""

SHAP = """
X : array, tensor, sparse matrix, DataFrame, Series or list of str
    The rows to explain, or a single row.
groups : dict, int, array of int or callable, optional
    Features that count as one player; by default none do. A dict such as
    `{"place": ["town", "country"]}` gives each group one value, and a column in no group plays
    alone. For rows of (time, variable), a group is names, positions or a slice such as
    `np.s_[:8]` or `np.s_[:, [0, 1]]`. An int is the side of an image's patches, an array labels
    each pixel or element, and a function gives any of these for one row; such a player's value
    is shared equally among its elements.
feature_names : sequence of str, optional
    By default a frame's columns. For rows of (time, variable): names along the axis of that
    length, each of which gets one value, or a pair such as `(None, names)`.
max_evals : int or "auto", optional
    The most coalitions for each row and background row, checks included, so a row costs at most
    `max_evals` times the background's rows. "auto", the default, is exact for up to 10 features
    and 100 background rows. Otherwise it takes a quarter to a third of the model rows that SHAP
    would against a table, or more if many columns need it, and 500 coalitions against another
    masker.
nsamples : int or "auto", optional
    The most coalitions for each row and background row. "auto", the default, is exact for up to
    11 features and 100 background rows. Otherwise it is `KernelExplainer`'s 2,048 and two per
    feature, or against a table a quarter to a third of the model rows that those take.
max_rows : int, optional
    The most model rows for each explained row, in place of the default's share of SHAP's; raise
    it for less error. A large background is sampled, and the standard errors include that
    noise. The base value still uses every row, outside this cap.
outputs : int, str, list or chain, optional
    The outputs to explain, by position or name; a single one drops the axis of outputs. A chain
    such as `shap.Explanation.argsort.flip[:2]` is resolved on each row's own prediction. By
    default all.
silent : bool, optional
    True hides the progress bar. Otherwise it appears after two seconds, on a terminal or in a
    notebook, or at once if a call is given False.
precision : float, optional
    Stop each row once its largest standard error is below this share of its largest absolute
    value, such as 0.05. The default cap is then 25 times SHAP's coalitions. By default there is
    no such goal.
resume : Result, optional
    An earlier `explainer.result` for the same rows, or those picked from it. The budget is the
    new total, and only new queries are paid for. By default it starts anew.
error_bounds : bool, default False
    Also set `lower_bounds` and `upper_bounds` to 95% intervals, which the waterfall plot draws.
l1_reg : optional
    SHAP's selection of features. It has no effect but a warning: every feature is estimated.
check_additivity : bool, default True
    It has no effect: the values always add up to the output less the base value.
"""

CLASSICAL = """
n_players : int
    The number of players. Only one of the benchmark's games may leave it out.
n_samples : int, optional
    The most queries (rows sent to `value`), those with no player and with all included; by
    default 20 per player. Coalitions are drawn with replacement, so no budget is exact.
stochastic : bool, optional
    Whether `value` may answer the same query differently. Where every coalition is asked, up to
    32 more queries by default test that; False skips them.
paired : bool, default True
    Also query each coalition's complement, which usually lowers the error.
"""

TRAINED = """
inputs : tensor, array, DataFrame, or paths or PIL images
    The rows to explain, in the form of the training data. A frame's columns are matched by
    name, and a row with a category that training did not see gets NaN, with a warning.
target : int, str, tuple, list or Tensor, optional
    The output to explain, by index or class name: one for all rows, or a list or 1-D tensor
    with one for each. By default every output.
background : table of rows, optional
    An absent feature is averaged over these rows: an array, tensor or frame, the result of
    `shap.kmeans`, or a tabular masker.
baselines : number or one row, optional
    An absent feature takes its value from here.
groups : dict, list of lists, int or array of int, optional
    Features that count as one player: names and their columns, lists of column positions, the
    side of an image's patches, or a group id for each element. By default each column is a
    player, and an image is cut into at most 16 x 16 patches.
device : torch.device or str, optional
    Where the networks run. By default the model's device, or else the data's or the CPU.
preprocess : callable, image processor or torchvision weights, optional
    From a PIL image to the model's input, for data given as paths or PIL images. By default a
    Hugging Face, timm or torchvision model's own.
n_samples : int, optional
    The most queries (rows sent to the model, or to the surrogate if there is one) for each row.
    The default is 20 per player; with a background, 4 per player for each of up to 100 of its
    rows, if that is more.
max_evals : int, optional
    Refine the network's values with at most this many coalitions for each row and background
    row. By default they are not refined, unless `max_rows`, `precision`, `resume` or
    `checkpoint` is given.
max_rows : int, optional
    Refine the values with at most this many model rows for each row.
"""
