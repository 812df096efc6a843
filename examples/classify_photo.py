"""Classifies a photo with a pretrained ResNet-18, in plain TensorFlow and under tfbridge.

Needs `pip install ".[examples]"`, and downloads the model from huggingface.co.
"""

import argparse

import numpy as np
import skimage.data
from comparison import speedup
from PIL import Image, ImageOps

PRESET = "hf://timm/resnet18.a1_in1k"


def prepare(photo: Image.Image) -> np.ndarray:
    """The central square, scaled and normalised as ImageNet models expect."""
    square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (224, 224), Image.Resampling.BICUBIC)
    return ((np.asarray(square) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file (default: scikit-image's cat)")
    path = parser.parse_args().photo
    try:
        pixels = prepare(Image.open(path) if path else Image.fromarray(skimage.data.chelsea()))
    except OSError as error:
        parser.exit(1, f"cannot read {path}: {error}\n")

    import keras_hub
    import tensorflow as tf

    import tfbridge

    model = keras_hub.models.ImageClassifier.from_preset(PRESET, preprocessor=None)
    image = tf.constant(pixels)
    plain, bridged = (tf.function(lambda x: tf.nn.softmax(model(x, training=False))) for _ in range(2))
    plain(image)
    tfbridge.enable()
    tfbridge.warm_up(bridged, image)

    for title, classify in (("TensorFlow", plain), ("tfbridge", bridged)):
        print(title)
        for label, probability in keras_hub.utils.decode_imagenet_predictions(classify(image), top=5)[0]:
            print(f"  {probability:8.4%}  {label}")
    ratio, stats = speedup(lambda: plain(image).numpy(), lambda: bridged(image).numpy()), tfbridge.stats()
    print(
        f"{ratio:.2f}x faster; {stats.nodes_offloaded} of {stats.nodes_seen} nodes, {stats.backend_runs} calls in ORT"
    )


if __name__ == "__main__":
    main()
