# Pope et al.'s study of graph explanations on BBBP, BACE and Tox21, with general methods beside theirs.
name: molecules
seed: 0
samples: 256
datasets: [bbbp, bace, tox21]
models: [gcn]
methods:
  - positive_gradient
  - cam
  - gradcam
  - gradcam_avg
  - excitation_backprop
  - contrastive_eb
  - ig
  - lrp
  - deeplift
  - occlusion
  - {name: lime, samples: 300}
  - {name: shap_kernel, samples: 300}
  - captum_ig
  - pyg_gnn_explainer
  - random
metrics:
  - fidelity
  - {name: fidelity, fill: delete, label: deleting}
  - {name: occlusion_fidelity, classes: both}
  - contrastivity
  - sparsity
  - {name: sanity, samples: 16}
  - {name: runtime, samples: 8}
