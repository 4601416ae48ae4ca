# Tables without a download: a network, a linear model and boosted trees, classifying and regressing.
name: tabular
seed: 0
samples: 64
datasets: [breast_cancer, diabetes]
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
  - {name: shapley_regression, fits: 64}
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
