"""`tfbridge run` puts this folder on PYTHONPATH, so that the Python processes of a program get the bridge too.

It is turned on when such a process has imported TensorFlow. One that never does pays only for this file.
"""

import importlib
import importlib.util
import os
import sys
import warnings
from types import ModuleType

#: Each of these imports others of them, and the bridge can start only when none is half imported.
_WATCHED = ("tensorflow", "keras", "tf_keras", "tfbridge")
_imported: set[str] = set()
_started = False


def _after_import(module: ModuleType) -> None:
    global _started
    _imported.add(module.__name__)
    if _started or any(name in sys.modules and name not in _imported for name in _WATCHED):
        return
    _started = True
    try:
        importlib.import_module("tfbridge").enable()
    except Exception as error:
        warnings.warn(f"tfbridge: process {os.getpid()} runs without the bridge: {error}", RuntimeWarning, stacklevel=1)


def _start() -> None:
    folder, this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [each for each in sys.path if each != folder]
    try:
        if importlib.util.find_spec(__name__):  # This file hides the installation's own.
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)
    if all(map(importlib.util.find_spec, ("tfbridge", "wrapt"))):  # It may be another Python.
        import wrapt

        for name in _WATCHED:
            wrapt.register_post_import_hook(_after_import, name)


_start()
