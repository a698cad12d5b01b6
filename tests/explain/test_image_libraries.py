"""Each library's model is prepared as that library's own documentation does it."""

import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from skimage import data

from captum_gefa import GEFA, explain_image

CAT = Image.fromarray(data.chelsea())
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def assert_explains(result, logits):
    top = logits.detach().softmax(1).max(1).values.double()
    torch.testing.assert_close(result.output, top, rtol=1e-5, atol=0)
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)


@pytest.fixture
def vit():
    config = transformers.ViTConfig(image_size=32, id2label={0: "cat", 1: "dog"}, **VIT)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    return transformers.ViTForImageClassification(config).eval(), processor


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P"])
def test_hugging_face(vit, mode, tmp_path):
    for part in vit:
        part.save_pretrained(tmp_path)
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    logits = model(**vit[1](CAT.convert(mode).convert("RGB"), return_tensors="pt")).logits
    result = explain_image(model, CAT.convert(mode), n_samples=8)
    assert_explains(result, logits)
    assert result.output_names == [model.config.id2label[int(logits.argmax())]]


def test_a_pipeline_and_half_precision(vit):
    model, processor = vit
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor)
    scores = {entry["label"]: entry["score"] for entry in pipeline(CAT)}
    result = explain_image(pipeline, CAT, target="Dog", n_samples=2)
    assert float(result.output) == pytest.approx(scores["dog"])
    half = explain_image(model.bfloat16(), CAT, processor, target="dog", n_samples=2)
    assert float(half.output) == pytest.approx(scores["dog"], abs=0.01)


def test_a_model_without_its_processor_or_head_says_so(vit):
    with pytest.raises(ValueError, match="pass its processor as `preprocess`"):
        explain_image(vit[0], CAT)
    with pytest.raises(TypeError, match="no logits"):
        explain_image(vit[0].vit, CAT, vit[1])


def test_timm():
    model = timm.create_model("resnet10t").eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(transform(CAT)[None])
    assert_explains(explain_image(model, CAT, n_samples=4), logits)
    assert_explains(explain_image(torch.nn.DataParallel(model), CAT, n_samples=2), logits)
    named = explain_image(model, CAT, target=["tabby", 0], n_samples=2)
    assert named.output_names == ["tabby, tabby cat", "tench, Tinca tinca"]
    with pytest.raises(ValueError, match=r"\[134, 517\]"):
        explain_image(model, CAT, target="Crane")
    with pytest.raises(ValueError, match=r"closest are .*golden retriever"):
        explain_image(model, CAT, target="golden retreiver")
    with pytest.raises(ValueError, match=r"closest are .*tabby cat"):
        explain_image(model, CAT, target="cat")


def test_a_timm_model_with_its_own_size_channels_and_classes():
    sizes = {"img_size": 32, "in_chans": 1, "num_classes": 3, "depth": 1}
    model = timm.create_model("vit_tiny_patch16_224", **sizes).eval()
    result = explain_image(model, CAT, target=2, n_samples=4)
    assert (result.attributions.shape, result.output_names) == ((1, 1, 32, 32), ["class 2"])


def test_torchvision():
    model = torchvision.models.squeezenet1_1().eval()
    weights = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    logits = model(weights.transforms()(CAT)[None])
    for preprocess in (None, weights, weights.transforms()):
        result = explain_image(model, CAT, preprocess, n_samples=2)
        assert_explains(result, logits)
        assert result.output_names == [weights.meta["categories"][logits.argmax()]]


def test_a_model_in_training_mode_is_evaluated_and_left_unchanged():
    model = timm.create_model("resnet10t")
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    result = explain_image(model, CAT, n_samples=4)
    assert model.training
    torch.testing.assert_close(dict(model.state_dict()), before)
    torch.testing.assert_close(result.output, explain_image(model.eval(), CAT, n_samples=4).output)


@pytest.mark.parametrize("change", [None, "layer", "hook", "forward"])
def test_only_a_network_that_takes_channels_last_goes_on_getting_them(change):
    class Viewing(torch.nn.Module):
        def forward(self, x):
            return x.view(len(x), -1).view_as(x)

    torch.manual_seed(0)
    model, image = timm.create_model("resnet10t").eval(), torch.rand(3, 192, 192)
    options = {"preprocess": False, "patch_size": 96, "scale": "logit", "target": 1}
    plain = explain_image(lambda x: model(x), image, **options)
    if change == "layer":
        model.act1 = torch.nn.Sequential(model.act1, Viewing()).eval()
    elif change == "hook":
        model.act1.register_forward_hook(lambda _, args, output: Viewing()(output))
    elif change == "forward":
        model.act1.forward = lambda x: Viewing()(x.relu())
    contiguous = []
    model.register_forward_pre_hook(lambda _, args: contiguous.append(args[0].is_contiguous()))
    torch.testing.assert_close(
        explain_image(model, image, **options).values, plain.values, atol=1e-5, rtol=0
    )
    assert contiguous[-1] == (change is not None)


@pytest.mark.parametrize("wrapper", ["none", "sequential", "traced"])
def test_the_captum_face_gives_channels_last_after_plain_calls(wrapper):
    network = torchvision.models.shufflenet_v2_x0_5(num_classes=3).eval()
    x = torch.rand(2, 3, 32, 32)
    options = {"feature_mask": torch.arange(32) // 11, "perturbations_per_eval": 4, "target": 1}
    plain = GEFA(lambda rows: network(rows)).attribute(x, **options)
    wrappers = {
        "none": lambda: network,
        "sequential": lambda: torch.nn.Sequential(network, torch.nn.Identity()),
        "traced": lambda: torch.nn.Sequential(torch.fx.symbolic_trace(network)),
    }
    model, contiguous = wrappers[wrapper](), []
    model.register_forward_pre_hook(lambda _, args: contiguous.append(args[0].is_contiguous()))
    torch.testing.assert_close(GEFA(model).attribute(x, **options), plain, atol=1e-5, rtol=0)
    assert (contiguous[0], contiguous[-1]) == (True, False)


@pytest.mark.parametrize("converted", [False, True])
def test_a_small_batch_does_not_make_a_network_convert_its_kernels(converted):
    model, contiguous = torchvision.models.resnet18(num_classes=3).eval(), {}
    if converted:
        model.to(memory_format=torch.channels_last)
    model.register_forward_pre_hook(
        lambda _, args: contiguous.update({len(args[0]): args[0].is_contiguous()})
    )
    options = {"feature_mask": torch.arange(112) // 28, "perturbations_per_eval": 13, "target": 1}
    GEFA(model).attribute(torch.rand(1, 3, 112, 112), **options)
    assert (contiguous[1], contiguous[13]) == (not converted, False)
