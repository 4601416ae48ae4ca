# Mutagens as general graphs: do the methods find the nitro and amino groups?
name: mutagenicity
seed: 0
samples: 200
datasets: [mutagenicity]
models: [gcn]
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
