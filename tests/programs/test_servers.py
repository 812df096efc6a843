"""The bridge inside real servers: gunicorn's workers, and a program under gevent's patches."""

from support.bridge import run_script


def test_under_gevent_the_background_is_a_real_thread():
    done = run_script("""
        from gevent import monkey
        monkey.patch_all()
        import gevent, numpy as np, tensorflow as tf, tfbridge
        from tfbridge import threads
        from tfbridge.runtime import background

        tfbridge.enable(min_cluster_size=1)
        w, x = tf.Variable(np.eye(8, dtype="float32")), tf.ones([1, 8])

        def warm():
            return np.allclose(tfbridge.warm_up(tf.function(lambda x: tf.tanh(x @ w) + 1), x), np.tanh(1) + 1)

        # This waits without letting a greenlet run.
        (unfinished := threads.Lock()).acquire()
        background.submit(lambda: (print(tf.function(lambda x: x * 2 + 1)(x).numpy().min() == 3), unfinished.release()))
        unfinished.acquire()
        print(all(gevent.spawn(warm).get() for _ in range(2)))
        print(tfbridge.stats().compilations > 1)
    """)
    assert done.stdout.split() == ["True"] * 3 and "Traceback" not in done.stderr, done.stderr
