import timm
from skimage import data

from captum_gefa import explain_image

model = timm.create_model("resnet10t").eval()
result = explain_image(model, data.astronaut(), players="superpixels", n_superpixels=4, n_samples=6)
assert result.values.isfinite().all()
result.plot()
