"""Turns each loop that is a standard LSTM, GRU or simple RNN, which a backend runs as one op, into one node.

Every node by which the rest of the graph knows the loop keeps its name, as an Identity or NoOp behind the new node.
"""

import numpy as np
import tensorflow as tf

from ...translators import Subgraph, Unsupported
from ...translators.basics.dtypes import from_tensorflow
from ...translators.graphdef import composite, nodes
from ...translators.graphdef.nodes import LOOP, GraphDef, NodeDef, Port
from ...translators.graphdef.subgraph import input_name
from ...translators.lookup import probe
from ..analysis.context import Context, Loop
from ..analysis.graph import Index, bare, compiled_by_xla, computes, ops_within, plain_op
from ..analysis.regions import Regions
from ..analysis.variables import Variables
from .frames import Frame, expect
from .variable_reads import Reads

_GUESS = 2  # For a batch or a length that is not known yet.


def fold_recurrent_layers(graph: GraphDef, context: Context) -> GraphDef:
    """Replace the loops that are such layers. `context.loops` keeps what they were."""
    if all(node.op != "LoopCond" for node in graph.node):
        return graph
    index = context.index(graph)
    folder = _Folder(index, context)
    added: list[NodeDef] = []
    for members in folder.frames():
        try:
            added += folder.fold(members)
        except Unsupported:  # It may still run as a general loop, which has its own reasons.
            continue
        except Exception as error:
            if context.options.strict:
                raise
            context.faults.append(f"recognising a loop failed: {error!r}")
    makers = {name for loop in context.loops.values() for name in loop.makers}
    gone = {name for loop in context.loops.values() for name in loop.nodes} - makers
    # Loops may share the node that makes a list. It goes with the last of its users, and counts once.
    unused = {name for name in makers if gone.issuperset(index.users[name])} - context.preserved
    gone |= unused
    for loop in context.loops.values():
        counted = (node for name, node in loop.nodes.items() if name not in makers or name in unused)
        loop.computing.update((node.name, node.op) for node in counted if computes(node))
        unused.difference_update(loop.makers)
    kept = [node for node in graph.node if node.name not in gone]
    return GraphDef(node=[*kept, *added], versions=graph.versions, library=graph.library)


class _Folder:
    def __init__(self, index: Index, context: Context) -> None:
        self._index, self._context = index, context
        self._reads = Reads(index, Variables(index))

    def frames(self) -> list[list[str]]:
        """The nodes of each loop, from its Enters to its Exits, less those of the loops within it."""
        index = self._index
        regions = Regions(index).frames
        frames: dict[tuple[str, ...], dict[str, None]] = {}
        for name in index.order[len(index.embedded) :]:
            op = plain_op(index.nodes[name])
            if frame := regions.get(index.inputs[name][0][0], ()) if op == "Exit" else regions[name]:
                constants = [source for source in index.sources(name) if source in index.embedded and op != "Enter"]
                frames.setdefault(frame, {}).update(dict.fromkeys([*constants, name]))
        return [list(members) for members in frames.values()]

    def fold(self, members: list[str]) -> list[NodeDef]:
        """The nodes to have instead of the loop."""
        index = self._index
        self._require_closed(members)
        frame = Frame(members, index)
        expect(frame.results and frame.layout.scans, "the loop reads no sequence, or gives nothing")
        region = {name: index.nodes[name] for name in (*frame.makers, *members, *frame.stacks)}
        self._require_movable(region, frame)
        entries = [name for name, node in region.items() if node.op == "Enter" or name in frame.makers]
        controls = dict.fromkeys(source for name in entries for source in index.controls[name])
        expect(controls.keys().isdisjoint(region), "the loop waits for one of its lists")
        name = next(name for name, node in region.items() if node.op == "LoopCond") + "/tfbridge_loop"
        node = NodeDef(name=name, op=LOOP, device=index.nodes[members[0]].device)
        types, original = self._original(region, entries, frame)
        # The constant that describes a stack's elements goes into the node, and what it waits for must not get lost.
        waited = {
            *controls,
            *(s for port in frame.operands if port[0] in index.embedded for s in index.sources(port[0])),
        }
        expect(all(waited.issuperset(index.controls[index.inputs[s][1][0]]) for s in frame.stacks), "a stack waits")

        reads = self._reads.ahead_of(node, frame.handles, [*controls, *(source for source, _ in frame.operands)])
        sources = [reads[port].name if port in reads else nodes.port_name(*port) for port in frame.operands]
        node.input.extend([*sources, *(nodes.port_name(*port) for port in frame.counts), *(f"^{s}" for s in controls)])
        outputs = [result.attr["T"].type for result in original.outputs]
        lists = {"Tin": types.values(), "Tcounts": [types[port] for port in frame.counts], "Tout": outputs}
        for key, items in lists.items():
            node.attr[key].list.SetInParent()
            node.attr[key].list.type.extend(items)
        composite.describe(node, frame.layout, frame.step, original)
        probe.check(node, self._example(frame, types), self._context.options.target)

        for port, read in reads.items():
            self._context.aliases[read.name] = [frame.reads[port]]
        self._context.aliases[name] = [(result, 0) for result in frame.results]
        added = [*reads.values(), node, *self._stand_ins(node, frame, region)]
        self._context.loops[name] = Loop(region, list(frame.makers), [each.name for each in added])
        return added

    def _require_closed(self, members: list[str]) -> None:
        index, inside = self._index, set(members)
        for name in members:
            op = index.nodes[name].op
            expect(op == "Enter" or inside.issuperset(index.sources(name)), "the loop has another within it")
            expect(op == "Exit" or inside.issuperset(self._index.users[name]), "the loop has another within it")

    def _require_movable(self, region: dict[str, NodeDef], frame: Frame) -> None:
        context = self._context
        devices = {node.device for node in region.values()}
        expect(len(devices) == 1 and context.is_local(devices.pop()), "the loop is not on one CPU of this process")
        for name, node in region.items():
            expect(context.options.disabled_ops.isdisjoint(ops_within(node)), "the loop has a disabled op")
            expect(not compiled_by_xla(node), "the loop is XLA's")
            expect(name not in context.preserved or node.op == "Exit" or name in frame.stacks, "a node may be fed")
            expect(name not in frame.stacks or not self._index.controls[name], "a stack waits")

    def _original(
        self, region: dict[str, NodeDef], entries: list[str], frame: Frame
    ) -> tuple[dict[Port, int], Subgraph]:
        """The types of the operands, and the loop as a function of them. It takes variables by value."""
        index, types, outer = self._index, {}, set(entries)
        body = {name: bare(node, node.input) for name, node in region.items()}
        for name, node in body.items():
            port = (name, int(node.op == "Switch"))
            carried = index.inputs[name][0] if node.op in ("Enter", "NextIteration") else port
            if node.op == "ReadVariableOp":
                node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
                del node.attr["dtype"]
            elif "T" in node.attr and node.attr["T"].type == tf.resource.as_datatype_enum:
                if node.op == "Exit":
                    carried = (index.inputs[name][0][0], 1)
                dtype = frame.handles.get(carried) or frame.variable_type(carried)
                expect(dtype, "the loop takes a resource that it does not read")
                node.attr["T"].type = dtype
            if name in outer:
                del node.input[:]
                for port, dtype in zip(index.inputs[name], nodes.input_types(node)):
                    if port[0] not in frame.makers:
                        types[port] = dtype
                    node.input.append(port[0] if port[0] in frame.makers else input_name(frame.operand(port)))
        shapes = {name: bare(index.nodes[name], []) for name, _ in (index.inputs[stack][1] for stack in frame.stacks)}
        outputs = [((name, 0), nodes.output_types(body[name])[0]) for name in frame.results]
        types = {port: types[port] for port in frame.operands}
        original = Subgraph.build(types.values(), [*shapes.values(), *body.values()], outputs)
        exits = (name for name, node in body.items() if node.op == "Exit")
        original.outputs[0].input.extend(f"^{name}" for name in exits)  # Unread parts may raise too.
        return types, original

    def _example(self, frame: Frame, types: dict[Port, int]) -> list[probe.Operand]:
        """Operands of a call that the loop might get: sizes that are not known yet are made to fit the others."""
        index, layout = self._index, frame.layout
        shapes = []
        for port in frame.operands:
            inferred = self._context.shape(frame.reads.get(port, port))
            if inferred is None:
                raise Unsupported("the rank of an operand is unknown")
            shapes.append(list(inferred))
        expect(all(len(shapes[scan.operand]) > max(scan.axis, 1) for scan in layout.scans), "a scan has no batch")
        times = [(shapes[scan.operand], scan.axis) for scan in layout.scans]
        batches = [(shapes[scan.operand], int(scan.axis == 0)) for scan in layout.scans]
        batches += [(shapes[state], 0) for state in layout.states if shapes[state]]
        declared = [c for scan in layout.scans for c in scan.shapes] + [
            c for each in layout.records for c in each.shapes
        ]
        limit = min((offset for position, offset in layout.limits if position is None), default=None)
        turns = _first_size([limit, *(shape[axis] for shape, axis in times)])
        batch = _first_size([*(s[axis] for s, axis in batches), *(c[0] for c in declared if isinstance(c, list) and c)])
        for shape, axis in times:
            shape[axis] = shape[axis] or turns
        examples = {}
        for port, shape in zip(frame.operands, shapes):
            elements = None
            if port[0] in index.embedded:
                elements = nodes.constant_value(index.nodes[port[0]]).tobytes()
            elif port in frame.counts:
                expect(not shape, "a count is not a scalar")
                elements = np.array(turns, from_tensorflow(types[port])).tobytes()
            examples[port] = probe.Operand(tuple(batch if size is None else size for size in shape), elements)
        return [*examples.values(), *(examples[port] for port in frame.counts)]

    def _stand_ins(self, loop: NodeDef, frame: Frame, region: dict[str, NodeDef]) -> list[NodeDef]:
        added = []
        for position, (name, dtype) in enumerate(zip(frame.results, nodes.output_types(loop))):
            added.append(NodeDef(name=name, op="Identity", input=[nodes.port_name(loop.name, position)]))
            added[-1].attr["T"].type = dtype
        for name, node in region.items():
            awaited = name in self._context.preserved or any(user not in region for user in self._index.users[name])
            if node.op == "Exit" and name not in frame.results and awaited:
                added.append(NodeDef(name=name, op="NoOp", input=[f"^{loop.name}"]))
        for node in added:
            node.device = loop.device
        return added


def _first_size(sizes: list[int | None]) -> int:
    return next((size for size in sizes if size is not None and size > 0), _GUESS)
