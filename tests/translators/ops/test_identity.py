import ml_dtypes
import tensorflow as tf

from support.cases import Case, checking, complexes, floats, ints

R = tf.raw_ops

CASES = [
    Case(R.Identity, input=floats(3)),
    Case(R.Snapshot, input=floats(2, 3, dtype=ml_dtypes.bfloat16)),
    Case(R.StopGradient, input=complexes(2)),
    Case(R.DeepCopy, x=floats(0, 3)),
    Case(R.DebugGradientIdentity, input=floats(3)),
    Case(R.PreventGradient, input=floats(2), message="no"),
    Case(R.IdentityN, input=[floats(2), ints(3)]),
]
test_case = checking(CASES)
