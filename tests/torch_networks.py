"""The networks as PyTorch functions of a state dict: references for tests and benchmarks."""

import torch
from torch.nn import functional


def convert_to_torch(tensors):
    return {name: torch.tensor(value) for name, value in tensors.items()}


def apply_batch_norm(weights, name, x, eps=1e-5):
    parameters = (
        weights[f"{name}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
    )
    return functional.batch_norm(x, *parameters, eps=eps)


def compute_resnet_stages(weights, x):
    """2-D or 3-D, by the input's rank; channels first."""
    convolve, pool = {
        4: (functional.conv2d, functional.max_pool2d),
        5: (functional.conv3d, functional.max_pool3d),
    }[x.ndim]

    def apply_unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        return apply_batch_norm(
            weights, norm, convolve(x, kernel, None, stride, kernel.shape[-1] // 2)
        )

    x, stages = pool(apply_unit(x, "conv1", "bn1", (1, 2, 2)[5 - x.ndim :]).relu_(), 3, 2, 1), []
    for stage in range(1, 5):
        for block in range(99):
            if f"{(name := f'layer{stage}.{block}')}.conv1.weight" not in weights:
                break
            stride = 2 if block == 0 and stage > 1 else 1
            strides = (1, stride, 1) if f"{name}.conv3.weight" in weights else (stride, 1)
            y = x
            for layer_number, layer_stride in enumerate(strides, 1):
                y = apply_unit(
                    y.relu_() if layer_number > 1 else y,
                    f"{name}.conv{layer_number}",
                    f"{name}.bn{layer_number}",
                    layer_stride,
                )
            if f"{name}.downsample.0.weight" in weights:
                x = apply_unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            elif stride > 1:
                x = functional.avg_pool3d(x, 1, stride)
                x = torch.cat([x, torch.zeros_like(x)], dim=1)
            x = (x + y).relu_()
        stages.append(x)
    return stages


def normalize_frames(frames):
    x = torch.as_tensor(frames).permute(0, 3, 1, 2) / 255
    return (x - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor(
        [0.229, 0.224, 0.225]
    )[:, None, None]


def compute_resnet_view(weights, frames):
    stages = compute_resnet_stages(weights, normalize_frames(frames))
    return torch.cat([stage.mean((2, 3)) for stage in stages[2:]], dim=1), stages[1:3]


def compute_dinov2_view(weights, frames):
    def apply_layer(function, x, name, *arguments):
        return function(x, *arguments, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def apply_norm(x, name):
        return functional.layer_norm(
            x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-6
        )

    patches = "embeddings.patch_embeddings.projection"
    x = functional.conv2d(
        normalize_frames(frames), weights[f"{patches}.weight"], weights[f"{patches}.bias"], 14
    )
    batch, width, *grid = x.shape
    if (key := f"positions {grid}") not in weights:  # resampled once
        class_position, patch_positions = weights["embeddings.position_embeddings"].tensor_split(
            [1], dim=1
        )
        square = patch_positions.transpose(1, 2).unflatten(
            2, (round(patch_positions.shape[1] ** 0.5), -1)
        )
        weights[key] = torch.cat(
            [
                class_position,
                functional.interpolate(square, grid, mode="bicubic").flatten(2).transpose(1, 2),
            ],
            1,
        )
    x = (
        torch.cat(
            [weights["embeddings.cls_token"].expand(batch, -1, -1), x.flatten(2).transpose(1, 2)], 1
        )
        + weights[key]
    )
    depth = sum(name.endswith("layer_scale1.lambda1") for name in weights)
    for index in range(depth):
        name = f"encoder.layer.{index}"
        y = apply_norm(x, f"{name}.norm1")
        heads = (
            apply_layer(functional.linear, y, f"{name}.attention.attention.{role}")
            .unflatten(2, (-1, 64))
            .transpose(1, 2)
            for role in ("query", "key", "value")
        )
        y = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = x + weights[f"{name}.layer_scale1.lambda1"] * apply_layer(
            functional.linear, y, f"{name}.attention.output.dense"
        )
        y = functional.gelu(
            apply_layer(functional.linear, apply_norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        )
        x = x + weights[f"{name}.layer_scale2.lambda1"] * apply_layer(
            functional.linear, y, f"{name}.mlp.fc2"
        )
        if index == depth // 2 - 1:
            middle_map = x[:, 1:].transpose(1, 2).reshape(batch, width, *grid)
    x = apply_norm(x, "layernorm")
    return torch.cat([x[:, 0], x[:, 1:].mean(1)], dim=1), [middle_map]


def run_encoder_step(weights, frame, previous):
    """Return one step's features, and the value of `previous` for the next call."""
    view = (compute_resnet_view if "conv1.weight" in weights else compute_dinov2_view)(
        weights, frame[None]
    )
    previous_view = previous or view
    differences = [
        (current_map - previous_map).abs()
        for current_map, previous_map in zip(view[1], previous_view[1], strict=True)
    ]
    change_map = differences[0].mean(1, keepdim=True)
    upsampled = functional.interpolate(change_map, scale_factor=4)
    cells = functional.avg_pool2d(upsampled, change_map.shape[2:]).flatten(1)
    by_channel = [difference.mean((2, 3)) for difference in differences]
    return torch.cat([view[0], previous_view[0], *by_channel, cells], dim=1), view


def compute_i3d_features(weights, x):
    """TensorFlow's SAME padding, with zeros in the pools too, as piergiaj/pytorch-i3d has it."""

    def pad_same(x, size, stride):
        totals = [
            max(k - (n % s or s), 0) for n, k, s in zip(x.shape[2:], size, stride, strict=True)
        ]
        return functional.pad(
            x, [padding for total in totals[::-1] for padding in (total // 2, total - total // 2)]
        )

    def apply_unit(x, name, stride=1):
        kernel = weights[f"{name}.conv3d.weight"]
        convolved = functional.conv3d(
            pad_same(x, kernel.shape[2:], [stride] * 3), kernel, None, stride
        )
        return apply_batch_norm(weights, f"{name}.bn", convolved, eps=1e-3).relu()

    def apply_pool(x, size, stride):
        return functional.max_pool3d(pad_same(x, size, stride), size, stride)

    x = apply_pool(apply_unit(x, "Conv3d_1a_7x7", 2), (1, 3, 3), (1, 2, 2))
    x = apply_pool(
        apply_unit(apply_unit(x, "Conv3d_2b_1x1"), "Conv3d_2c_3x3"), (1, 3, 3), (1, 2, 2)
    )
    for block in ("3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c"):
        if size := {"4b": 3, "5b": 2}.get(block):
            x = apply_pool(x, [size] * 3, [2] * 3)
        name = f"Mixed_{block}"
        pairs = (apply_unit(apply_unit(x, f"{name}.b{n}a"), f"{name}.b{n}b") for n in (1, 2))
        x = torch.cat(
            [
                apply_unit(x, f"{name}.b0"),
                *pairs,
                apply_unit(apply_pool(x, [3] * 3, [1] * 3), f"{name}.b3b"),
            ],
            dim=1,
        )
    return x.mean((2, 3, 4))
