# LRP's composites side by side on three ImageNet models: the measurement behind `composite: auto`.
name: lrp-composites
samples: 64
datasets: [imagenet]
models: [timm:resnet18.a1_in1k, timm:resnet50.a1_in1k, timm:vgg16.tv_in1k]
features: patch:16
methods:
  - {name: lrp, composite: epsilon, label: epsilon}
  - {name: lrp, composite: epsilon_plus, label: epsilon_plus}
  - {name: lrp, composite: epsilon_gamma_box, label: epsilon_gamma_box}
  - {name: lrp, composite: montavon, label: montavon}
metrics:
  - {name: fidelity, steps: 8}
