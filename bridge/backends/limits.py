"""The kernels that a backend has but must not be given."""

from ..translators.ir import Node


def cuda(node: Node) -> bool:
    return True


def webgpu(node: Node) -> bool:
    return True


def openvino(node: Node) -> bool:
    return True
