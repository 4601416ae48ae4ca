# DistilBERT on shipped, model-labelled sentences; needs no data, and minutes on a laptop.
name: text
seed: 0
samples: 24
datasets: [sentences]
models: [hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english]
features: word
background: 8
methods:
  - ig
  - lrp
  - deep_shap
  - saliency
  - input_x_gradient
  - attention_rollout
  - occlusion
  - {name: lime, samples: 150}
  - {name: shap_kernel, samples: 150}
  - word_information
  - erasure_search
  - captum_ig
  - random
metrics:
  - fidelity
  - comprehensiveness
  - sufficiency
  - auprc
  - word_swap
  - sparsity
  - contrastivity
  - {name: sanity, stages: 3, samples: 4}
  - {name: runtime, samples: 3}
