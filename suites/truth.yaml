# Six generated tasks with known answers: which methods find them, and which metrics can tell?
name: truth
seed: 0
samples: 128
datasets:
  - {name: planted_cue, features: "patch:4"}
  - {name: clever_hans, features: "patch:4"}
  - keywords
  - known_terms
  - benzene
  - {name: shape_questions, features: "patch:4"}
models:
  - {name: convnet, datasets: [planted_cue, clever_hans]}
  - {name: cnn, datasets: [keywords], width: 32, layers: 2, epochs: 10}
  - {name: mlp, datasets: [known_terms], epochs: 30}
  - {name: gcn, datasets: [benzene], widths: [64, 64, 64], epochs: 12, learning_rate: 0.005}
  - {name: answerer, datasets: [shape_questions]}
methods:
  - ig
  - lrp
  - deeplift
  - saliency
  - input_x_gradient
  - {name: smoothgrad, samples: 16}
  - guided_backprop
  - gradcam
  - occlusion
  - {name: lime, samples: 200}
  - {name: shapley_sampling, orders: 4}
  - edges
  - random
  - true_map
  - {name: true_map, noise: 0.25, label: true_map-25}
  - {name: true_map, noise: 0.5, label: true_map-50}
  - {name: true_map, noise: 0.75, label: true_map-75}
  - {name: true_map, noise: 1.0, label: true_map-100}
metrics:
  - auprc
  - auroc
  - pointing_game
  - mass_accuracy
  - fidelity
  - comprehensiveness
  - sufficiency
  - faithfulness_correlation
  - infidelity
  - monotonicity
  - occlusion_fidelity
  - contrastivity
  - sparsity
  - complexity
  - completeness
  - {name: max_sensitivity, draws: 3, samples: 32}
  - {name: sanity, stages: 2, samples: 32}
  - {name: efficient_sanity, samples: 32}
