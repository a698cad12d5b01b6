import numpy as np
from torch import nn

from quantus_metrics import KEAR, NAOPC, Trainer, explain_func

x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
y = (x[:, 0] > 0).astype(int)
train = Trainer(nn.Linear(4, 2), epochs=20)
batch = {"model": train(x, y, seed=0), "x_batch": x, "y_batch": y, "explain_func": explain_func}
assert np.mean(NAOPC()(**batch)) > 0
assert KEAR(train, keep=0.25, repeats=1)(**batch)[0] > 0.5
