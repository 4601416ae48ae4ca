name: new-method
plugins: [method.py]
samples: 8
datasets:
  - {name: photos, features: "patch:32"}
  - sentences
models:
  - {name: "timm:resnet18.a1_in1k", label: ResNet-18, datasets: [photos]}
  - {name: "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", label: ViT-Tiny, datasets: [photos]}
  - {name: "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english", label: DistilBERT, datasets: [sentences]}
methods:
  - halfway
  - {name: ig, steps: 16}
  - lrp
  - deeplift
  - saliency
  - input_x_gradient
  - {name: smoothgrad, samples: 8}
  - gradcam
  - occlusion
  - {name: lime, samples: 128}
  - {name: shap_kernel, samples: 128}
metrics: [{name: fidelity, steps: 8}, complexity, {name: runtime, samples: 2}]
