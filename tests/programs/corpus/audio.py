"""Spectrograms and what is made from them."""

import tensorflow as tf
from keras import layers

from .program import normal, program

WAVES = normal("n", lambda sizes: 20 * sizes["t"])


@program(WAVES)
def keyword_spotting():
    convolve = layers.Conv1D(4, 3, activation="relu")

    def fn(wave):
        power = tf.abs(tf.signal.stft(wave, 32, 16)) ** 2
        mel = tf.tensordot(power, tf.signal.linear_to_mel_weight_matrix(6, 17, 8000), 1)
        return tf.reduce_mean(convolve(tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-3))[..., :4]), 1)

    return fn


@program(WAVES)
def denoising():
    gain = layers.Dense(17, "sigmoid")

    def fn(wave):
        spectrum = tf.signal.stft(wave, 32, 8, pad_end=True)
        masked = spectrum * tf.cast(gain(tf.math.log1p(tf.abs(spectrum))), tf.complex64)
        return tf.signal.inverse_stft(masked, 32, 8, window_fn=tf.signal.inverse_stft_window_fn(8))

    return fn


@program(WAVES)
def spectral_loss_gradient():
    def fn(wave):
        loss = tf.reduce_mean(tf.math.log(tf.abs(tf.signal.stft(wave, 16, 8)) + 1) ** 2)
        return loss, tf.gradients(loss, wave)

    return fn


@program(WAVES)
def keras_mel_spectrogram():
    return layers.MelSpectrogram(32, 16, sampling_rate=8000, num_mel_bins=6)


@program(WAVES, any_rank=True, clusters=2)
def frame_features():
    def fn(wave):
        frames = tf.signal.frame(wave[:, 1:] - 0.97 * wave[:, :-1], 20, 10) * tf.signal.hamming_window(20)
        crossings = tf.math.count_nonzero(frames[..., 1:] * frames[..., :-1] < 0, -1)
        mu_law = tf.sign(wave) * tf.math.log1p(255 * tf.abs(wave))
        return crossings, tf.norm(frames, axis=-1), tf.math.reduce_std(frames, -1), mu_law

    return fn
