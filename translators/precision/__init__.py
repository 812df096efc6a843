"""Rewrites that trade accuracy for speed. They run only on request, after the others. See docs/precision.md.

- Weights in blocks are more accurate, and as fast while reading the weights is all that a product costs. Other weights
  have a symmetric scale for each output channel, and activations are uint8 with one scale and zero point a tensor.
- A transformer's few large channels stay in float32: see outliers.py.
- Two corrections reduce a convolution's error at no cost in speed. Weights are rounded so that the errors over each
  window cancel, and the bias takes back the shift that rounding gives each channel's mean on the samples.
- An x86 processor without VNNI adds pairs of products in 16 bits. If a trial product saturates, weights stay within
  ±64, except in depthwise convolutions.
- Scales come from `onnxruntime.quantization`, but its whole-model quantizers are not used. They save and reload the
  model for each compilation, and know its tensors by names that change with the input shapes. The ranges that we
  measure serve all of a cluster's shapes.
"""
