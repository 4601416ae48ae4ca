# UCI's Adult and German credit, with categories and missing values; downloads 1 MB.
name: adult
seed: 0
samples: 64
datasets: [adult, german_credit]
models: [mlp, linear, gbm]
methods:
  - ig
  - lrp
  - deeplift
  - deep_shap
  - saliency
  - occlusion
  - shapley_exact
  - shapley_sampling
  - {name: conditional_shap, subsets: 256}
  - shap_tree
  - generalized_ig
  - {name: lime, samples: 500}
  - {name: shap_kernel, samples: 500}
  - captum_ig
  - random
metrics:
  - fidelity
  - {name: fidelity, fill: shuffle, label: shuffled}
  - {name: faithfulness_correlation, share: 0.2}
  - shapley_error
  - complexity
  - {name: runtime, samples: 4}
