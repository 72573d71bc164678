"""PointNet (Qi et al., 2016): one network for each point, and a maximum over the cloud."""

import itertools
from collections.abc import Sequence

import danlu
from danlu import Tensor, nn
from danlu.vision.models._builders import builder

# Inside the model a point is a row. Clouds of one size are (N, P, C); those of many sizes are a list of (P, C).
_Clouds = Tensor | list[Tensor]


def _mlp(*widths: int) -> nn.Sequential:
    layers = ((nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU(True)) for a, b in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain.from_iterable(layers))


def _each_point(mlp: nn.Module, clouds: _Clouds) -> _Clouds:
    rows: Tensor = mlp(clouds.flatten(0, 1) if isinstance(clouds, Tensor) else danlu.cat(clouds))
    if isinstance(clouds, Tensor):
        return rows.unflatten(0, clouds.shape[:2])
    return list(rows.split([len(cloud) for cloud in clouds]))


def _maxima(clouds: _Clouds) -> Tensor:
    return clouds.amax(1) if isinstance(clouds, Tensor) else danlu.stack([cloud.amax(0) for cloud in clouds])


class _Alignment(nn.Module):
    """The paper's T-Net: predicts a matrix for each cloud, at first the identity, for its first `size` channels."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size, self.points, self.cloud = size, _mlp(channels, 64, 128, 1024), _mlp(1024, 512, 256)
        self.matrix = nn.Linear(256, size * size)
        nn.init.zeros_(self.matrix.weight)
        nn.init.eye_(self.matrix.get_parameter("bias").detach().view(size, size))

    def _applied(self, points: Tensor, matrix: Tensor) -> Tensor:
        if points.shape[-1] == self.size:
            return points @ matrix
        return danlu.cat([points[..., : self.size] @ matrix, points[..., self.size :]], -1)

    def forward(self, clouds: _Clouds) -> tuple[_Clouds, Tensor]:
        matrices = self.matrix(self.cloud(_maxima(_each_point(self.points, clouds)))).unflatten(1, (self.size,) * 2)
        if isinstance(clouds, Tensor):
            return self._applied(clouds, matrices), matrices
        return list(map(self._applied, clouds, matrices)), matrices


class PointNet(nn.Module):
    """Classifies point clouds: (N, in_chans, P) for any P, or a list of N tensors (in_chans, P), each with its own P.

    The first three channels are coordinates. The order of the points does not matter.
    """

    def __init__(self, num_classes: int = 40, in_chans: int = 3, dropout: float = 0.3) -> None:
        super().__init__()
        self.in_chans = in_chans
        self.input_transform, self.early = _Alignment(in_chans, min(in_chans, 3)), _mlp(in_chans, 64, 64)
        self.feature_transform, self.late = _Alignment(64, 64), _mlp(64, 64, 128, 1024)
        self.classifier = nn.Sequential(*_mlp(1024, 512, 256), nn.Dropout(dropout), nn.Linear(256, num_classes))

    def _rows(self, points: Tensor | Sequence[Tensor]) -> _Clouds:
        if isinstance(points, Tensor):
            if points.ndim != 3 or points.shape[1] != self.in_chans or points.shape[2] == 0:
                raise ValueError(
                    f"PointNet: the input is {tuple(points.shape)}, but must be (N, {self.in_chans}, P > 0)."
                )
            return points.transpose(1, 2)
        if not points:
            raise ValueError("PointNet: the list of clouds is empty.")
        for index, cloud in enumerate(points):
            if cloud.ndim != 2 or len(cloud) != self.in_chans or cloud.shape[1] == 0:
                raise ValueError(
                    f"PointNet: cloud {index} is {tuple(cloud.shape)}, but must be ({self.in_chans}, P > 0)."
                )
        return [cloud.t() for cloud in points]

    def forward(
        self, points: Tensor | Sequence[Tensor], return_penalty: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The scores; with `return_penalty` also the mean of |I - A A^T|^2 for the feature transforms A.

        The paper adds 0.001 times that penalty to the loss.
        """
        clouds, _ = self.input_transform(self._rows(points))
        clouds, matrices = self.feature_transform(_each_point(self.early, clouds))
        scores: Tensor = self.classifier(_maxima(_each_point(self.late, clouds)))
        if not return_penalty:
            return scores
        identity = danlu.eye(64, dtype=matrices.dtype, device=matrices.device)
        return scores, (identity - matrices @ matrices.mT).square().sum((1, 2)).mean()


pointnet = builder("pointnet", PointNet)
