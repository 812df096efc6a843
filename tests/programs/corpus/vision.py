"""Segmentation, detection, volumes and image preprocessing."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .program import ids, normal, program, uniform, weights


def unet(dtype=None):
    image = keras.Input((None, None, 3))
    skip = layers.Conv2D(4, 3, padding="same", use_bias=False, dtype=dtype)(image)
    skip = layers.ReLU(dtype=dtype)(layers.BatchNormalization(dtype=dtype)(skip))
    x = layers.SeparableConv2D(8, 3, padding="same", activation="elu", dtype=dtype)(layers.MaxPool2D(dtype=dtype)(skip))
    up = layers.Conv2DTranspose(4, 3, 2, padding="same", dtype=dtype)(x)
    x = layers.Concatenate(dtype=dtype)([skip, up, layers.UpSampling2D(dtype=dtype)(x)])
    return keras.Model(image, layers.Conv2D(3, 1)(x))


@program(normal("n", "h", "w", 3))
def segmentation():
    model = unet()
    return lambda x: (tf.nn.softmax(logits := model(x)), tf.argmax(logits, -1))


@program(normal("n", "h", "w", 3))
def atrous_pyramid():
    branches = [layers.Conv2D(4, 3, padding="same", dilation_rate=rate, activation="relu") for rate in (1, 2)]
    kernel, depthwise, norm = weights(3, 3, 3, 4), weights(3, 3, 3, 1), layers.GroupNormalization(2)

    def fn(x):
        size = tf.shape(x)[1:3]
        pooled = tf.image.resize(tf.reduce_mean(x, [1, 2], keepdims=True), size)
        wide = tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME", dilations=[2, 2])
        parts = [pooled, wide, tf.nn.atrous_conv2d(x, kernel, 3, "SAME"), *(branch(x) for branch in branches)]
        return tf.image.resize(norm(tf.concat(parts, -1)), size * 2)

    return fn


def decoded_boxes(head, x):
    out = head(x)
    n, h, w = tf.unstack(tf.shape(out)[:3])
    grid = tf.stack(tf.meshgrid(tf.range(h, dtype=tf.float32), tf.range(tf.cast(w, tf.float32)), indexing="ij"), -1)
    offset, extent, logits = tf.split(out, [2, 2, 3], -1)
    centre, half = (tf.sigmoid(offset) + grid) / tf.cast([h, w], tf.float32), tf.exp(extent) * 0.15
    boxes = tf.clip_by_value(tf.concat([centre - half, centre + half], -1), 0, 1)
    return tf.reshape(boxes, [n, -1, 4]), tf.reshape(tf.sigmoid(logits), [n, h * w, 3])


@program(normal(1, "h", "w", 3), clusters=2)
def detection():
    head = keras.Sequential([layers.Conv2D(8, 3, 2, "same"), layers.LeakyReLU(0.1), layers.Conv2D(7, 1)])

    def fn(x):
        boxes, scores = (each[0] for each in decoded_boxes(head, x))
        best = tf.reduce_max(scores, -1)
        kept = tf.image.non_max_suppression(boxes, best, 5, 0.4, 0.3)
        boxes = tf.gather(boxes, kept)
        crops = tf.image.crop_and_resize(x, boxes, tf.zeros_like(kept), [3, 3])
        return boxes, tf.gather(best, kept), tf.gather(tf.argmax(scores, -1), kept), crops

    return fn


@program(normal("n", "h", "w", 3), share=0.95)
def batched_detection():
    head = layers.Conv2D(7, 3, 2, "same")

    def fn(x):
        boxes, scores = decoded_boxes(head, x)
        return tuple(tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 4, 6, 0.4, 0.3))

    return fn


@program(normal("n", "h", "w", 3))
def keypoints():
    head = layers.Conv2D(2, 3, padding="same", activation="sigmoid")

    def fn(x):
        heat = head(x)
        peaks = heat * tf.cast(tf.equal(heat, tf.nn.max_pool2d(heat, 3, 1, "SAME")), heat.dtype)
        scores, at = tf.math.top_k(tf.reshape(peaks, [tf.shape(x)[0], -1]), 3)
        y, column = at // 2 // tf.shape(x)[2], at // 2 % tf.shape(x)[2]
        return scores, tf.gather_nd(x, tf.stack([y, column], -1), batch_dims=1)

    return fn


@program(uniform("m", 4), uniform("t", 4), clusters=2)
def anchor_matching():
    def fn(anchors, truth):
        a, b = (tf.concat([x[:, :2], x[:, :2] + x[:, 2:]], 1) for x in (anchors, truth))
        sides = tf.maximum(tf.minimum(a[:, None, 2:], b[:, 2:]) - tf.maximum(a[:, None, :2], b[:, :2]), 0)
        both = tf.reduce_prod(sides, -1)
        iou = tf.math.divide_no_nan(both, tf.reduce_prod(anchors[:, None, 2:], -1) + truth[:, 2] * truth[:, 3] - both)
        targets = tf.math.log(tf.gather(truth, tf.argmax(iou, 1)) / anchors)
        return tf.reduce_sum(tf.abs(tf.boolean_mask(targets, tf.reduce_max(iou, 1) > 0.2)), 0)

    return fn


@program(ids("h", "w", 3, below=256, dtype="uint8"), share=0.65, clusters=8)
def preprocessing():
    def fn(image):
        x = tf.image.convert_image_dtype(image, tf.float32)
        x = tf.image.resize(x, tf.cast(tf.cast(tf.shape(x)[:2], tf.float32) * 0.75, tf.int32))
        x = tf.image.flip_left_right(tf.image.resize_with_crop_or_pad(x, 10, 10))
        return tf.image.per_image_standardization(tf.image.rot90(x)), tf.image.rgb_to_grayscale(x)

    return fn


@program(uniform("h", "w", 3), share=0.85, clusters=7)
def letterbox():
    def fn(x):
        kept = tf.image.resize(x, [10, 14], preserve_aspect_ratio=True)
        return tf.image.resize_with_pad(x, 10, 14), kept, tf.image.central_crop(x, 0.6)

    return fn


@program(uniform("n", "h", "w", 3))
def colour_adjustments():
    def fn(x):
        x = tf.image.adjust_hue(tf.image.adjust_saturation(tf.image.adjust_gamma(x, 0.8), 1.3), 0.1)
        x = tf.image.adjust_contrast(tf.image.adjust_brightness(x, 0.1), 1.2)
        return tf.image.rgb_to_yuv(x), tf.image.sobel_edges(x), tf.image.total_variation(x)

    return fn


@program(uniform("n", "h", "w", 3))
def thumbnails():
    def fn(x):
        return tf.image.resize(x, [5, 6], antialias=True), tf.image.resize(x, [7, 7], "lanczos3")

    return fn


@program(uniform("n", "h", "w", 3), uniform("n", "h", "w", 3), share=0.9, clusters=5)
def image_quality():
    return lambda x, y: (tf.image.psnr(x, y, 1.0), tf.image.ssim(x, (x + y) / 2, 1.0, filter_size=3))


@program(normal("n", "h", "w", 3))
def vision_transformer():
    embed, attend, norm = layers.Dense(8), layers.MultiHeadAttention(2, 4), layers.LayerNormalization()
    token, mlp = weights(1, 1, 8), layers.Dense(8, activation="gelu")

    def fn(x):
        n = tf.shape(x)[0]
        patches = tf.image.extract_patches(x, [1, 4, 4, 1], [1, 4, 4, 1], [1] * 4, "VALID")
        x = tf.concat([tf.repeat(token, n, 0), embed(tf.reshape(patches, [n, -1, 48]))], 1)
        return mlp(norm(x + attend(x, x)))[:, 0]

    return fn


@program(normal("n", "h", "w", 3))
def super_resolution():
    body, squeeze = layers.Conv2D(12, 3), layers.Dense(12, activation="hard_sigmoid")
    prelu = layers.PReLU(keras.initializers.Constant(0.2), shared_axes=[1, 2])

    def fn(x):
        y = prelu(body(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")))
        y *= squeeze(layers.GlobalAveragePooling2D(keepdims=True)(y))
        return tf.nn.depth_to_space(y, 2) + layers.UpSampling2D(interpolation="bicubic")(x)

    return fn


@program(normal("n", "h", "w", 2), normal("n", "h", "w", 2))
def optical_flow_warp():
    def fn(image, flow):
        h, w = tf.shape(image)[1], tf.shape(image)[2]
        ys, xs = tf.meshgrid(tf.linspace(0.0, 1.0, h), tf.linspace(0.0, 1.0, w), indexing="ij")
        last = tf.cast(tf.stack([h, w]) - 1, tf.float32)
        at = tf.clip_by_value(tf.stack([ys, xs], -1) * last + flow, 0, last - 1)
        low = tf.cast(tf.floor(at), tf.int32)
        first, second = (tf.gather_nd(image, low + np.int32([0, d]), batch_dims=1) for d in (0, 1))
        return first + (second - first) * (at % 1)[..., 1:]

    return fn


@program(normal("n", 4, "h", "w", 1))
def volumes():
    return keras.Sequential(
        [
            layers.Conv3D(4, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPool3D(),
            layers.Conv3DTranspose(2, 2, 2),
            layers.AveragePooling3D(2),
            layers.ZeroPadding3D(),
            layers.GlobalMaxPool3D(),
        ]
    )


@program(normal("n", "h", "w", 3), rtol=2e-2)
def mixed_float16_segmentation():
    return unet("mixed_float16")
