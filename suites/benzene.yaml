# Known truth without a download: does each method find the benzene rings that a GCN was trained on?
name: benzene
seed: 0
samples: 100
datasets: [benzene]
models: [{name: gcn, epochs: 20}]
methods:
  - positive_gradient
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
  - auroc
  - auprc
  - fidelity
  - contrastivity
  - sparsity
  - {name: sanity, samples: 16}
  - {name: runtime, samples: 8}
