# DistilBERT, and an LSTM, a CNN and a Transformer trained here, on SST-2 and on human rationales.
name: sst2
seed: 0
samples: 48
datasets:
  - sst2
  - {name: sst_rationales, train: sst2}
models: [hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english, lstm, cnn, transformer]
features: word
background: 8
methods:
  - ig
  - lrp
  - deep_shap
  - saliency
  - input_x_gradient
  - gradcam
  - attention_rollout
  - occlusion
  - {name: lime, samples: 200}
  - {name: shap_kernel, samples: 200}
  - word_information
  - random
metrics:
  - fidelity
  - {name: fidelity, fill: delete, label: deleting}
  - comprehensiveness
  - sufficiency
  - auprc
  - word_swap
  - sparsity
  - contrastivity
  - {name: sanity, stages: 3, samples: 4}
  - {name: runtime, samples: 3}
