"""Operators for images and point clouds, each against arithmetic that uses none of their code."""

import importlib.util
import math
from typing import Any

from .events import emit
from .kit import SINGLE, WIDE, Bench, Tensor, normal, torch, uniform
from .media import OVERLAP, greedy_nms, overlaps, random_boxes


def _upright(boxes: Tensor, right_angle: float) -> Tensor:
    """Corners as centre, size and angle. Every other box is lying on its side and turned back."""
    sizes, turned = boxes[:, 2:] - boxes[:, :2], torch.arange(len(boxes), device=boxes.device)[:, None] % 2
    centres = boxes[:, :2] + sizes / 2
    return torch.cat([centres, torch.where(turned == 1, sizes.flip(1), sizes), turned * right_angle], 1)


def _bins(image: Tensor) -> Tensor:
    """Two samples a bin over the whole image fall on the pixels' centres."""
    return image.view(1, 3, 5, 2, 7, 2).mean((3, 5))


def _rotated_overlaps(bench: Bench, function: Any, right_angle: float) -> None:
    # Shifted, so that no two edges lie on one line.
    bench.check(
        "overlaps of rotated boxes",
        lambda one, other: function(_upright(one, right_angle), _upright(other, right_angle)),
        *(random_boxes(67), random_boxes(33) + 0.5),
        reference=overlaps,
        dtypes=SINGLE,
    )


def _deformable(bench: Bench, convolve: Any) -> None:
    """With every tap half a pixel to the right, it is a convolution of the means of neighbours."""

    def shifted(x: Tensor, weight: Tensor) -> Tensor:
        offsets = x.new_tensor([0, 0.5] * 9).view(1, 18, 1, 1).expand(1, 18, 5, 7).contiguous()
        return convolve(x, offsets, weight)

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        means = (x + torch.nn.functional.pad(x[..., 1:], (0, 1))) / 2
        return torch.einsum("nchwij,ocij->nohw", means.unfold(2, 3, 1).unfold(3, 3, 1), weight)

    inputs = normal(1, 3, 7, 9), normal(4, 3, 3, 3)
    bench.check("deformable convolution", shifted, *inputs, reference=plain, dtypes=SINGLE, gradients=True)


def _reassembled(features: Tensor, masks: Tensor) -> Tensor:
    """CARAFE at twice the size: each pixel weighs the 3 by 3 neighbours of the one that it comes from."""
    near = torch.nn.functional.pad(features, (1, 1, 1, 1)).unfold(2, 3, 1).unfold(3, 3, 1).flatten(4)
    return torch.einsum("nchwk,nkhw->nchw", near.repeat_interleave(2, 2).repeat_interleave(2, 3), masks)


def mmcv(bench: Bench) -> None:
    if not importlib.util.find_spec("mmcv._ext"):
        emit("skip", message="this is mmcv-lite, which has no compiled operators")
        return
    operators = bench.load("mmcv.ops")
    bench.check(
        "nms",
        lambda boxes, scores: operators.nms(boxes, scores, OVERLAP)[1],
        *(random_boxes(150), torch.randperm(150).double()),
        reference=greedy_nms,
        dtypes=SINGLE,
    )
    bench.check(
        "roi_align",
        lambda image: operators.roi_align(image, image.new_tensor([[0, 0, 0, 14, 10]]), (5, 7), 1.0, 2),
        normal(1, 3, 10, 14),
        reference=_bins,
        dtypes=WIDE,
        gradients=True,
    )
    if not bench.on_cpu:  # It has no CPU code. The masks' gradient is summed across a wavefront's lanes.
        bench.check(
            "carafe",
            lambda features, masks: operators.carafe(features, masks, 3, 1, 2),
            *(normal(1, 70, 3, 4), normal(1, 9, 6, 8)),
            reference=_reassembled,
            dtypes=SINGLE,
            gradients=True,
        )
    _rotated_overlaps(bench, operators.box_iou_rotated, math.pi / 2)
    _deformable(bench, operators.deform_conv2d)


def detectron(bench: Bench) -> None:
    layers = bench.load("detectron2.layers")
    align = layers.ROIAlignRotated((5, 7), 1.0, 2)
    bench.check(
        "rotated roi_align",
        lambda image: align(image, image.new_tensor([[0, 7, 5, 14, 10, 180]])),
        normal(1, 3, 10, 14),
        reference=lambda image: _bins(image.flip(2, 3)),
        dtypes=SINGLE,
        gradients=True,
    )
    _rotated_overlaps(bench, bench.load("detectron2.layers.rotated_boxes").pairwise_iou_rotated, 90.0)
    if not bench.on_cpu:  # There it calls torchvision's.
        _deformable(bench, bench.load("detectron2.layers.deform_conv").deform_conv)


def points(bench: Bench) -> None:
    operators = bench.load("pytorch3d.ops")

    def distances(x: Tensor, y: Tensor) -> Tensor:
        return (x.unsqueeze(2) - y.unsqueeze(1)).square().sum(3)

    def farthest(x: Tensor) -> Tensor:
        between, chosen = distances(x, x)[0], [0]
        while len(chosen) < 20:
            chosen.append(int(between[chosen].amin(0).argmax()))
        return torch.tensor([chosen])

    bench.check(
        "knn",
        lambda x, y: operators.knn_points(x, y, K=5).dists,
        *(normal(2, 67, 3), normal(2, 131, 3)),
        reference=lambda x, y: distances(x, y).sort(2).values[:, :, :5],
        dtypes=SINGLE,
        gradients=True,
    )
    bench.check(
        "farthest point sampling",
        lambda x: operators.sample_farthest_points(x, K=20)[1],
        uniform(1, 131, 3),
        reference=farthest,
        dtypes=SINGLE,
    )
