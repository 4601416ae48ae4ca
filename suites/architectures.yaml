# LRP, its relatives and the controls on six pretrained architectures, from VGG to ViT.
name: architectures
samples: 16
datasets:
  - {name: imagenet, fallback: photos}
models:
  - timm:vgg16.tv_in1k
  - timm:resnet50.a1_in1k
  - timm:inception_v3.tv_in1k
  - timm:efficientnet_b0.ra_in1k
  - timm:convnext_tiny.fb_in1k
  - timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k
features: patch:16
methods:
  - lrp
  - deeplift
  - excitation_backprop
  - contrastive_eb
  - guided_backprop
  - gradcam
  - {name: ig, steps: 16}
  - edges
  - random
metrics:
  - {name: fidelity, steps: 8}
  - {name: runtime, samples: 2}
