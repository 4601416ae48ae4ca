"""Hugging Face classifiers of images and of texts."""

from typing import Any

from xaibench.core.data import Classifier
from xaibench.core.parameters import Count
from xaibench.errors import InputError


def from_hugging_face(name: str, *, max_tokens: Count | None = None) -> Classifier:
    """An image or sequence classifier, by its id or its folder, such as hf:microsoft/resnet-50."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        module = _trained(transformers.AutoModelForImageClassification, name)
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return Classifier(
            module, lambda image: processor(image, return_tensors="pt")["pixel_values"][0], config.id2label
        )
    if any("TokenClassification" in kind for kind in config.architectures or []):
        raise InputError(f"{name} labels each token, and xaibench explains classifiers of whole texts")
    module = _trained(transformers.AutoModelForSequenceClassification, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return Classifier(module, tokenizer=tokenizer, max_tokens=max_tokens)


def _trained(auto_class: Any, name: str) -> Any:
    module, loading = auto_class.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if untrained := sorted(key for key in loading["missing_keys"] if "num_batches_tracked" not in key):
        raise InputError(f"{name} is no trained classifier: it has no weights for {untrained[0]}")
    return module
