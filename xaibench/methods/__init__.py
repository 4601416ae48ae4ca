"""Attribution methods. Importing this package registers them; their libraries load on first use."""

from xaibench.methods import (  # noqa: F401
    attention,
    backprop,
    cam,
    captum_methods,
    controls,
    copula,
    erasure,
    gnn_explainer,
    gradients,
    information,
    lime_method,
    lrp,
    perturbation,
    shap_methods,
    shapley,
    trees,
)
