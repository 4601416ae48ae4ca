# ResNet-18 on 32 ImageNet images, or on 8 shipped photos without them; minutes on a laptop.
name: imagenet
seed: 0
samples: 32
datasets:
  - {name: imagenet, fallback: photos}
models: [timm:resnet18.a1_in1k]
features: patch:28
methods:
  - ig
  - lrp
  - saliency
  - input_x_gradient
  - {name: smoothgrad, samples: 16}
  - gradcam
  - occlusion
  - {name: lime, samples: 200}
  - {name: shap_kernel, samples: 200}
  - captum_ig
  - captum_guided_backprop
  - random
metrics:
  - fidelity
  - occlusion_fidelity
  - sparsity
  - contrastivity
  - {name: sanity, stages: 3, samples: 4}
  - {name: runtime, samples: 3}
