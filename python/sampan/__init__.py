"""Runs PaddlePaddle models, faster and without Paddle."""

from sampan import _native, inference, nn, ops
from sampan._fine_tune import evaluate, train
from sampan._jit import Jitted, jit
from sampan._model import Model, Signature, build, load, locate
from sampan._ocr import OcrPipeline
from sampan._pipeline import Pipeline, pipeline
from sampan._replace import replace_paddle
from sampan._train import AdamW, value_and_grad
from sampan.errors import Error, InputError, ModelError, TruncationWarning
from sampan.nn import FusedFeedForward, FusedMultiHeadAttention, FusedTransformerEncoderLayer

__version__: str = _native.VERSION

__all__ = [
    "AdamW",
    "Error",
    "FusedFeedForward",
    "FusedMultiHeadAttention",
    "FusedTransformerEncoderLayer",
    "InputError",
    "Jitted",
    "Model",
    "ModelError",
    "OcrPipeline",
    "Pipeline",
    "Signature",
    "TruncationWarning",
    "build",
    "evaluate",
    "inference",
    "jit",
    "load",
    "locate",
    "nn",
    "ops",
    "pipeline",
    "replace_paddle",
    "seed",
    "train",
    "value_and_grad",
]


def seed(seed: int) -> None:
    """Make the dropout masks and initial weights that follow reproducible."""
    _native.seed(seed % 2**64)
