"""The extensions of imitation's trainers."""

from mtirl_envs.errors import require

require("imitation", "The trainers need", 'pip install ".[trainers]" && pip install --no-deps imitation==1.0.1')
