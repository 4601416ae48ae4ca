"""Hugging Face classifiers of images and of texts."""

from typing import Any

from xaibench.core.data import Classifier
from xaibench.core.parameters import Count
from xaibench.errors import InputError


def from_hugging_face(
    name: str, *, max_tokens: Count | None = None, trust_remote_code: bool = False
) -> Classifier:
    """An image or sequence classifier, by its id or its folder, such as hf:microsoft/resnet-50."""
    import transformers

    def load(auto_class: Any, **options: bool) -> Any:
        try:
            return auto_class.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
            raise InputError(
                f"{name} brings code of its own. If you trust it, set `trust_remote_code: true` on the model"
            ) from error

    def trained(auto_class: Any) -> Any:
        module, loading = load(auto_class, output_loading_info=True, weights_only=True)
        if untrained := sorted(key for key in loading["missing_keys"] if "num_batches_tracked" not in key):
            raise InputError(f"{name} is no trained classifier: it has no weights for {untrained[0]}")
        return module

    config = load(transformers.AutoConfig)
    own_classes = getattr(config, "auto_map", {})
    if (
        type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        or "AutoModelForImageClassification" in own_classes
    ):
        module = trained(transformers.AutoModelForImageClassification)
        processor = load(transformers.AutoImageProcessor)
        return Classifier(
            module, lambda image: processor(image, return_tensors="pt")["pixel_values"][0], config.id2label
        )
    if any("TokenClassification" in kind for kind in config.architectures or []):
        raise InputError(f"{name} labels each token, and xaibench explains classifiers of whole texts")
    module = trained(transformers.AutoModelForSequenceClassification)
    return Classifier(module, tokenizer=load(transformers.AutoTokenizer), max_tokens=max_tokens)
