"""Nodes as torch tensors on a batch, with gradients. Nothing here waits for the device."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import aligned, flat, squeezed
from cslmodel._data import Design, Encoder
from cslmodel._language import ops
from cslmodel._language.nodes import Node, constant, node, walk
from cslmodel._models import torch_calls
from cslmodel._models.torch_modules import evaluating, from_array, weights_of

from .values import Value, operands


def as_tensor(value: Value, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """A static value, which may be features, as an input."""
    if isinstance(value, Design) and value.matrices and value.shape[1] > 1:
        cells = value.sparse().tocoo()
        places = torch.from_numpy(np.array(cells.coords, dtype=np.int64))
        entries = torch.tensor(cells.data, dtype=dtype)
        matrix = torch.sparse_coo_tensor(
            places, entries, value.shape, is_coalesced=True, check_invariants=False
        )
        return matrix.to(device)
    if isinstance(value, Design):
        value = squeezed(value.dense(np.float64 if dtype == torch.float64 else np.float32))
    return from_array(value, dtype, device)


@dataclass(frozen=True)
class Setting:
    """What a pass needs besides its inputs."""

    modules: Mapping[str, nn.Module]
    dtype: torch.dtype
    device: torch.device
    #: The batch's length for each distribution, and the source of its noise.
    rows: Mapping[str, int] = field(default_factory=dict)
    generator: torch.Generator | None = None
    #: The width of a step's surrogate, from its node and its margin.
    temperature: Callable[[Node, Tensor], Tensor | float] = lambda step, margin: 1.0


class Interpreter:
    """A plan for evaluating some nodes. The caller supplies `inputs`, which are static, and the `given` nodes.

    It computes no means, so population nodes need theirs given. Nodes in `computed` are not taken as inputs.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        encoders: Mapping[ops.Encoding, Encoder],
        given: Sequence[Node] = (),
        computed: Collection[Node] = (),
    ) -> None:
        self.encoders = encoders
        stops = set(given)
        self._attacks: dict[Node, Interpreter] = {}
        self._needs: dict[Node, Sequence[Node]] = {}

        def children(each: Node) -> Sequence[Node]:
            if each in stops or (each.static and not each.statistical and each not in computed):
                return ()
            self._needs[each] = self._operands(each)
            return self._needs[each]

        order = walk(roots, children)
        self.inputs = [each for each in order if each not in self._needs and each not in stops]
        # A stage ends with the calls that are as many models deep, so that each model's can run as one pass.
        depth: dict[Node, int] = {}
        for each in order:
            depth[each] = max((depth[arg] for arg in self._needs.get(each, ())), default=0) + _is_call(each)
        steps: dict[object, list[Node]] = {}
        for each in sorted((e for e in order if e in self._needs), key=lambda e: (depth[e], not _is_call(e))):
            steps.setdefault((depth[each], each.op) if _is_call(each) else each, []).append(each)
        self._steps = list(steps.values())

    def _operands(self, of: Node) -> Sequence[Node]:
        if isinstance(of.op, ops.WorstCase):
            moving = of.args[1]
            outside = [each for each in operands(of) if not each.static or each is moving.args[0]]
            attack = self._attacks[of] = Interpreter([of.args[0]], self.encoders, [moving, *outside])
            return [*outside, *attack.inputs]
        if isinstance(of.op, ops.Features):
            blank = node(of.op, *(arg if arg.static else constant(0) for arg in of.args))
            return [blank, *(arg for arg in of.args if not arg.static)]
        return of.args

    def __call__(
        self, values: Mapping[Node, Tensor], setting: Setting, surrogates: Mapping[Node, Tensor] | None = None
    ) -> tuple[dict[Node, Tensor], dict[Node, Tensor]]:
        """Every node's true value, and its value with each step softened. They are one tensor where no step is."""
        true = dict(values)
        soft = true | dict(surrogates or {})
        for step in self._steps:
            first = step[0]
            if isinstance(first.op, ops.WorstCase):
                true[first], soft[first] = self._worst_case(first, true, soft, setting)
                continue
            if _is_call(first):
                true.update(found := _calls(step, true, setting))
                soft.update(found | _calls([each for each in step if each.stepped], soft, setting))
                continue
            true[first] = self._step(first, [true[arg] for arg in self._needs[first]], setting, soften=False)
            soft[first] = true[first]
            if first.stepped:
                soft[first] = self._step(
                    first, [soft[arg] for arg in self._needs[first]], setting, soften=True
                )
        return true, soft

    def _step(self, of: Node, args: Sequence[Tensor], setting: Setting, *, soften: bool) -> Tensor:
        op, dtype = of.op, setting.dtype
        if (
            isinstance(op, atoms.MatMul)
            and args[0].is_sparse
            and len(args[1]) == 1
            and not of.args[1].distribution
        ):
            weights = args[1][0].to(dtype)
            return squeezed(torch.sparse.mm(args[0], weights.reshape(len(weights), -1)))
        args = [arg.to_dense() if arg.is_sparse else arg for arg in args]
        if isinstance(op, atoms.Atom):
            if not op.rearranges:
                args = [arg if arg.dtype == dtype else arg.to(dtype) for arg in args]
            if not soften:
                return op(*args)
            return op(*args, temperature=setting.temperature(of, _margin(op, args)) if op.step else 1.0)
        match op:
            case ops.Parameter(variable):
                return _brought(next(setting.modules[variable.name].parameters()), setting)[None]
            case ops.Weights(model):
                return squeezed(
                    _brought(weights_of(setting.modules[model.name], linear=model.linear), setting)[None]
                )
            case ops.Intercept(model):
                return squeezed(_brought(list(setting.modules[model.name].parameters())[1], setting)[None])
            case ops.Noise(distribution, shape):
                size = (setting.rows[distribution], *shape)
                return torch.randn(size, generator=setting.generator, dtype=dtype, device=setting.device)
            case ops.Assigned(distribution):
                return args[0].expand(setting.rows[distribution], *args[0].shape[1:])
            case ops.Features():
                return self._features(of, op, args)
            case ops.Apply():
                return torch_calls.apply(of, args).to(dtype)
            case ops.AcrossGroups():
                ends = [w * side * (side * args[0]).amax(0, keepdim=True) for w, side in op.extremes]
                return torch.stack(ends).sum(0)
            case ops.IsIn(wanted):
                return (
                    torch.stack([torch.eq(args[0], cast(float, level)) for level in wanted]).any(0).to(dtype)
                )
        assert isinstance(op, ops.Sup), f"{op} must be given"
        return args[0]

    def _features(self, of: Node, op: ops.Features, args: Sequence[Tensor]) -> Tensor:
        """Features with numbers that are not static written into their places."""
        encoder, fixed = self.encoders[op.encoding], flat(args[0])
        names = [name for name, arg in zip(op.assigned, of.args, strict=True) if not arg.static]
        computed = {
            name: value.reshape(-1, 1).expand(len(fixed), 1)
            for name, value in zip(names, args[1:], strict=True)
        }
        encoded = fixed.clone()
        for name in names:
            encoder.check_single_numbers(
                name, "it cannot take a number computed by a model. Assign it a fixed value or another column"
            )
            for feature, place in encoder.reading(name):
                encoded[:, place] = feature.substitute(computed, lambda other: fixed[:, encoder.place(other)])
        return squeezed(encoded)

    def _worst_case(
        self, of: Node, true: Mapping[Node, Tensor], soft: Mapping[Node, Tensor], setting: Setting
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(of.op, ops.WorstCase)
        (body, moving), attack = of.args, self._attacks[of]
        clean = true[moving.args[0]].to_dense().to(setting.dtype)
        fixed = {each: true[each].detach() for each in self._needs[of]}
        searching = replace(setting, temperature=_attack_width)

        def value(x: Tensor) -> tuple[Tensor, Tensor]:
            exact, smooth = attack(fixed | {moving: x}, searching)
            return exact[body], smooth[body]

        with evaluating(setting.modules.values()):
            shift = _ascend(of.op, value, clean.detach())
        needed = self._needs[of]
        exact, smooth = attack(
            {each: true[each] for each in needed} | {moving: clean + shift},
            setting,
            {each: soft[each] for each in needed},
        )
        return exact[body], smooth[body]


def _brought(value: Tensor, setting: Setting) -> Tensor:
    """A model's tensor where the statistics are, which is elsewhere if its device has no float64."""
    return value.to(setting.device).to(setting.dtype)


def _is_call(of: Node) -> bool:
    return isinstance(of.op, ops.Call)


def _calls(calls: Sequence[Node], values: Mapping[Node, Tensor], setting: Setting) -> dict[Node, Tensor]:
    alike: dict[object, list[Node]] = {}
    for each in calls:
        alike.setdefault(tuple((values[arg].shape[1:], values[arg].dtype) for arg in each.args), []).append(
            each
        )
    found: dict[Node, Tensor] = {}
    for group in alike.values():
        assert isinstance(group[0].op, ops.Call)
        batches = []
        for each in group:
            rows = max(len(values[arg]) for arg in each.args)
            batches.append(
                [
                    x if len(x) == rows else x.expand(rows, *x.shape[1:])
                    for x in map(values.__getitem__, each.args)
                ]
            )
        scores = torch_calls.call_together(group[0], setting.modules[group[0].op.model.name], batches)
        found.update(zip(group, (_brought(score, setting) for score in scores), strict=True))
    return found


def _margin(op: atoms.Atom, args: Sequence[Tensor]) -> Tensor:
    if isinstance(op, atoms.Compare):
        return torch.sub(*aligned(*args))
    return args[0] - args[0].mean(-1, keepdim=True)


def _attack_width(step: Node, margin: Tensor) -> Tensor:
    """Each row's own distance from the decision, so that no surrogate saturates, however large the scores are."""
    margin = margin.detach()
    if not isinstance(step.op, atoms.Compare):
        margin = margin.topk(2, dim=-1).values.diff(dim=-1)
    return margin.abs().clamp(min=1e-6)


def _ascend(op: ops.WorstCase, value: Callable[[Tensor], tuple[Tensor, Tensor]], clean: Tensor) -> Tensor:
    """Projected gradient ascent from the clean point. Each row keeps the best shift that it met."""

    def length(x: Tensor) -> Tensor:
        return aligned(flat(x).norm(dim=1), x)[0].clamp(min=torch.finfo(x.dtype).tiny)

    shift, best_shift = torch.zeros_like(clean), torch.zeros_like(clean)
    best = torch.full((len(clean),), -math.inf, dtype=clean.dtype, device=clean.device)
    places = torch.arange(1, clean[0].numel() + 1, dtype=clean.dtype, device=clean.device) ** 0.5
    stride = op.radius * min(1.0, 2.5 / op.steps)
    with torch.inference_mode(False), torch.enable_grad():
        for step in range(op.steps + 1):
            exact, smooth = value(clean + shift.requires_grad_())
            better = exact.detach() >= best
            best = torch.where(better, exact.detach(), best)
            best_shift = torch.where(aligned(better, shift)[0], shift.detach(), best_shift)
            if step == op.steps:
                break
            (slope,) = torch.autograd.grad(smooth.sum() + 0 * shift.sum(), shift)  # `==` has no surrogate
            slope, shift = slope.nan_to_num(), shift.detach()
            # A flat place, such as a hinge's floor, is no summit: leave it by a direction that owes nothing to a seed.
            wander = torch.sin((step + 1) * 1e3 * places).view(shift.shape[1:])
            slope = torch.where(aligned(flat(slope).any(1), slope)[0], slope, wander)
            if op.norm == 2:
                slope = slope / aligned(flat(slope).abs().amax(1), slope)[0].clamp(
                    min=torch.finfo(slope.dtype).tiny
                )
                shift = shift + stride * slope / length(slope)
                shift = shift * (op.radius / length(shift)).clamp(max=1)
            else:
                shift = (shift + stride * slope.sign()).clamp(-op.radius, op.radius)
            if op.clip is not None:
                shift = shift.clamp((op.clip[0] - clean).clamp(max=0), (op.clip[1] - clean).clamp(min=0))
    return best_shift
