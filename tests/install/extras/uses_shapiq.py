from captum_gefa import shapley_values

result = shapley_values(lambda masks: masks[:, :2].all(1).float(), 3, interactions=True)
assert abs(result.to_shapiq()[(0, 1)] - 1) < 1e-9
