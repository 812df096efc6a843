"""`supported_ops()` promises nothing that no row proves."""

import importlib
from pathlib import Path

import tensorflow as tf

import tfbridge
from support.cases import Case


def test_every_supported_op_has_a_row_that_runs_in_ort():
    modules = [importlib.import_module(path.stem) for path in Path(__file__).parent.glob("test_*.py")]
    tables = [table for module in modules for name, table in vars(module).items() if name.endswith("CASES")]
    proven = {
        row.op
        for table in tables
        for row in table
        if isinstance(row, Case) and not row.declined and row.guarded is False
    }
    assert set(tfbridge.supported_ops()) - proven == set()
    assert len(proven & set(vars(tf.raw_ops))) >= 280
