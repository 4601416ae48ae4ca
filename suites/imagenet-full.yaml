# ResNet-50 and VGG-16 on 2,000 ImageNet images with 25 methods; needs a GPU and the data.
name: imagenet-full
seed: 0
samples: 2000
datasets: [imagenet]
models: [timm:resnet50.a1_in1k, timm:vgg16.tv_in1k]
features: patch:16
methods:
  - ig
  - lrp
  - {name: lrp, composite: epsilon_gamma_box, label: lrp-epsilon-gamma-box}
  - {name: lrp, composite: montavon, label: lrp-montavon}
  - deeplift
  - excitation_backprop
  - contrastive_eb
  - saliency
  - input_x_gradient
  - smoothgrad
  - gradcam
  - occlusion
  - rise
  - lime
  - shap_kernel
  - shap_partition
  - shap_gradient
  - captum_ig
  - captum_saliency
  - captum_gradient_shap
  - captum_guided_backprop
  - captum_gradcam
  - captum_ablation
  - edges
  - random
metrics:
  - fidelity
  - occlusion_fidelity
  - sparsity
  - contrastivity
  - {name: sanity, stages: 6, samples: 200}
  - {name: runtime, samples: 20}
