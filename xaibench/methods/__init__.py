"""Attribution methods. Importing this package registers them; their libraries load on first use."""

from xaibench.methods import cam, captum_methods, gradients, lime_method, lrp, perturbation, shap_methods

__all__ = ["cam", "captum_methods", "gradients", "lime_method", "lrp", "perturbation", "shap_methods"]
