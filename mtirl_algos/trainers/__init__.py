"""The extensions of imitation's trainers."""

from mtirl_envs.errors import require

_KEEPING_GYMNASIUM = 'pip install ".[trainers]" && pip install --no-deps imitation==1.0.1'
require("imitation", "The trainers need", _KEEPING_GYMNASIUM + ' ; or for Gymnasium 0.29: pip install ".[imitation]"')
