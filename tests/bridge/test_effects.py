"""The table of effects."""

import pytest
import tensorflow as tf

from tfbridge import effects
from tfbridge.effects import Effect

EXAMPLES = {
    Effect.PURE: "AddV2 _Arg DeepCopy RefSwitch SobolSample PartitionedCall RandomGammaGrad",
    Effect.DRAWS_FROM_KEY: "StatelessRandomUniformV2 StatelessTruncatedNormal StatelessRandomGetKeyCounter",
    Effect.CHECKS: "Assert CheckNumericsV2",
    Effect.NAMES_STATE: "VarHandleOp VariableV2 HashTableV2",
    Effect.READS_VARIABLE: "ReadVariableOp ResourceGather VariableShape",
    Effect.READS_TABLE: "LookupTableFindV2 LookupTableSize",
    Effect.DRAWS: "RandomUniform TruncatedNormal Multinomial UniformCandidateSampler",
    Effect.WRITES_VARIABLE: "AssignSubVariableOp ResourceApplyAdam ResourceScatterNdAdd RngReadAndSkip",
    Effect.WRITES_OTHER: "Assign ApplyAdam LookupTableInsertV2 IteratorGetNext InplaceAdd",
    Effect.CALLS: "While StatefulPartitionedCall __inference_step_12",
    Effect.OTHER: "PrintV2 EagerPyFunc PyFuncStateless QueueEnqueueV2 DestroyResourceOp",
}


@pytest.mark.parametrize("effect", Effect)
def test_examples(effect):
    assert dict.fromkeys(EXAMPLES[effect].split(), effect) == {
        op: effects.effect_of(op) for op in EXAMPLES[effect].split()
    }


def test_few_stateful_ops_count_as_pure():
    known = [op for op in dir(tf.raw_ops) if effects.op_def(op)]
    assert {op for op in known if effects.is_pure(op) and effects.op_def(op).is_stateful} == {
        "DeepCopy",
        "StatelessRandomGetAlg",
    }
