# Does each method point at the object? Needs ImageNet's validation images and their boxes.
name: imagenet-boxes
seed: 0
samples: 32
datasets: [imagenet_loc]
models: [timm:resnet18.a1_in1k]
features: patch:8
methods: [lrp, gradcam, ig, deeplift, saliency, guided_backprop, excitation_backprop, edges, random]
metrics: [pointing_game, auroc, mass_accuracy, rank_accuracy, fidelity]
