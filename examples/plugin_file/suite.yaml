# xaibench run examples/plugin_file/suite.yaml
name: my-plugin
datasets: [photos]
models: [timm:resnet18.a1_in1k]
features: patch:28
methods: [brightness, lrp, gradcam]
metrics: [fidelity, sparsity]
plugins: [my_methods.py]
