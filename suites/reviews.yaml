# An LSTM and a CNN trained here on five-star reviews, in English and in Russian.
name: reviews
seed: 0
samples: 48
datasets: [amazon_food, ru_reviews]
models: [lstm, cnn]
features: word
methods:
  - ig
  - lrp
  - deep_shap
  - saliency
  - input_x_gradient
  - cam
  - occlusion
  - lime
  - shap_kernel
  - word_information
  - random
metrics:
  - fidelity
  - {name: fidelity, fill: delete, label: deleting}
  - comprehensiveness
  - sufficiency
  - word_swap
  - sparsity
  - contrastivity
  - {name: sanity, stages: 3, samples: 4}
  - {name: runtime, samples: 3}
