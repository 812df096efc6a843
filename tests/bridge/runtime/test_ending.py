"""Exit and Ctrl-C wait for none of the bridge's work, and crash under none."""

import signal

from support.bridge import run_script

# Each case ends a forked child, so that TensorFlow is imported once. No work of ours ever finishes in them.
CASES = """
    import atexit, ctypes, faulthandler, os, signal, sys, threading, numpy as np, tensorflow as tf, tfbridge
    from tfbridge.compile.compiler import Compiler
    from tfbridge.runtime import background

    begun = threading.Event()

    def in_the_background(work):
        background.submit(lambda: (begun.set(), [work() for _ in iter(int, 1)]))
        begun.wait()

    def python():
        in_the_background(lambda: None)

    def tensorflow():  # It comes back from calls that C++ frames surround while Python is finalizing.
        session = tf.compat.v1.Session(graph=tf.Graph())
        with session.graph.as_default():
            step = tf.queue.FIFOQueue(1, tf.int32).dequeue()
        def wait():
            try:
                session.run(step, options=tf.compat.v1.RunOptions(timeout_in_ms=500))
            except tf.errors.DeadlineExceededError:
                pass
        in_the_background(wait)
        class Slow:
            def __del__(self, sleep=ctypes.CDLL(None).usleep):
                sleep(700_000)
        sys.slow = Slow()

    def solve():
        return tf.function(lambda x, n: tf.while_loop(lambda i, x: i < n, lambda i, x: (i + 1, tf.sin(x) + 1), (0, x)))

    def daemon_in_a_loop():
        (f := solve())(tf.ones(64), tf.constant(2))
        assert tfbridge.stats().backend_runs
        arguments = tf.ones(64), tf.constant(2**31 - 1)
        threading.Thread(target=f, args=arguments, daemon=True).start()
        ctypes.CDLL(None).usleep(100_000)
        atexit.unregister(file.write)  # The program's own thread keeps the file open, without the bridge too.
        print(" and at exit", end="", file=file, flush=True)

    def daemon_in_the_gate():
        Compiler.compile = lambda *_: (begun.set(), ctypes.CDLL(None).sleep(1000))
        threading.Thread(target=tf.function(lambda x: tf.sin(x) + 1), args=[tf.ones(4)], daemon=True).start()
        begun.wait()

    def ctrl_c_in_a_warm_up():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        Compiler.compile = lambda *_: (os.kill(os.getpid(), signal.SIGINT), ctypes.CDLL(None).sleep(1000))
        tfbridge.enable(policy="auto", min_cluster_size=1)
        tfbridge.warm_up(tf.function(lambda x: tf.sin(tf.unique(tf.sin(x) + 1)[0]) + 1), tf.ones(4))

    for case in (python, tensorflow, daemon_in_a_loop, daemon_in_the_gate, ctrl_c_in_a_warm_up):
        if not os.fork():
            faulthandler.dump_traceback_later(100, exit=True)
            file = open(os.path.join(sys.argv[1], case.__name__), "w")
            atexit.register(file.write, " and at exit")
            tfbridge.enable(policy="always", min_cluster_size=1)
            file.write("written")
            case()
            sys.exit(3)
        print(case.__name__, os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_the_process_ends_in_order(tmp_path):
    done = run_script(CASES, tmp_path)
    statuses = {name: int(status) for name, status in map(str.split, done.stdout.splitlines())}
    assert statuses.pop("ctrl_c_in_a_warm_up") == -signal.SIGINT, done.stderr
    assert list(statuses.values()) == [3] * 4, done.stdout + done.stderr
    assert [each.read_text() for each in tmp_path.iterdir()] == ["written and at exit"] * 5
    assert done.stderr.count("Traceback") == 1 and "KeyboardInterrupt" in done.stderr, done.stderr
